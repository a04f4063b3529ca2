#include "text/hf/vocabulary_files.h"

#include <algorithm>
#include <optional>

#include "base/mapped_file.h"
#include "base/utf8.h"
#include "formats/file_checks.h"
#include "text/hf/fields.h"
#include "text/hf/json_scanner.h"

namespace reprise {
namespace {

std::string_view textOf(const MappedFile& file) {
  std::string_view text = file.text();
  const std::string name = file.path().filename().string();
  if (text.size() > kMaxJsonBytes) fail(ErrorKind::kInvalidInput, "{} is over {} MiB", name, kMaxJsonBytes >> 20);
  // A merges.txt may be empty.
  if (!text.empty()) refuseFailedDownload(file.path(), text);
  return withoutByteOrderMark(text);
}

void readVocabulary(JsonScanner& scanner, Vocabulary& vocabulary) {
  scanner.members([&](std::string_view token) { vocabulary.set(scanner.integer(), token, TokenKind::kNormal); });
  vocabulary.index();
}

// Room that goes unused is never touched, and so costs no memory, whereas a table that grows leaves old copies behind.
void reserveFor(size_t fileBytes, Bpe& bpe) {
  constexpr size_t kLeastEntryBytes = 6;
  bpe.vocabulary.reserve(fileBytes / kLeastEntryBytes, fileBytes);
  bpe.merges.reserve(std::min<size_t>(fileBytes / kLeastEntryBytes, Vocabulary::kMaxTokens));
}

// Takes the vocabulary and merges out of a tokenizer.json, in one pass where the vocabulary comes first.
class TokenizerJsonReader {
 public:
  TokenizerJsonReader(std::string_view text, std::string_view name, Bpe& bpe)
      : text_(text), name_(name), scanner_(text, name), bpe_(bpe) {}

  Json read() {
    scanner_.members([&](std::string_view section) {
      if (section == "model") {
        scanner_.members([&](std::string_view key) { readModelMember(key); });
      } else {
        scanner_.skipValue();
      }
    });
    if (earlyMerges_) readMerges(*earlyMerges_);
    Json rest = parseJson(rest_.append(text_, copied_), name_);
    checkModel(field(rest, "model"));
    return rest;
  }

 private:
  void readModelMember(std::string_view key) {
    const char opening = scanner_.peek();
    const size_t begin = scanner_.position();
    if (key == "vocab" && opening == '{') {
      readVocabulary(scanner_, bpe_.vocabulary);
    } else if (key == "merges" && bpe_.vocabulary.size() > 0) {
      readMerges(scanner_);
    } else {
      if (key == "merges" && opening == '[') earlyMerges_ = scanner_;
      scanner_.skipValue();
    }
    if (key != "vocab" && key != "merges") return;
    rest_.append(text_, copied_, begin - copied_).append("true");
    copied_ = scanner_.position();
  }

  void readMerges(JsonScanner& scanner) {
    std::string leftBuffer;
    std::string rightBuffer;
    const auto addPair = [&] {
      const std::string_view left = scanner.string(leftBuffer);
      scanner.expect(',');
      const std::string_view right = scanner.string(rightBuffer);
      scanner.expect(']');
      return bpe_.addMerge(left, right);
    };
    scanner.elements([&] {
      const bool added = scanner.accept('[') ? addPair() : bpe_.addMerge(scanner.string(leftBuffer));
      if (!added && !badMerge_) badMerge_ = scanner;
    });
  }

  // Merges look broken in the kinds of model that are refused, so the kind is checked first.
  void checkModel(const Json& model) const {
    // Early files, such as GPT-2's, name no type.
    const std::string type = stringField(model, "type", "BPE");
    if (type != "BPE") refuse("model", type, "BPE");
    for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!stringField(model, affix).empty()) refuse(affix, stringField(model, affix), "an empty one");
    }
    if (bpe_.vocabulary.size() == 0 || !model.contains("merges")) {
      fail(ErrorKind::kInvalidInput, R"({} has no "model" with "vocab" and "merges")", name_);
    }
    if (badMerge_) badMerge_->failHere("this merge does not join two tokens of the vocabulary into a third");
  }

  std::string_view text_;
  std::string_view name_;
  JsonScanner scanner_;
  Bpe& bpe_;
  std::optional<JsonScanner> earlyMerges_;
  std::optional<JsonScanner> badMerge_;
  std::string rest_;  // The text up to `copied_`, without the two big values.
  size_t copied_ = 0;
};

}  // namespace

Json readTokenizerJson(const std::filesystem::path& path, Bpe& bpe) {
  const MappedFile file(path);
  const std::string_view text = textOf(file);
  reserveFor(text.size(), bpe);
  return TokenizerJsonReader(text, "tokenizer.json", bpe).read();
}

void readVocabAndMerges(const std::filesystem::path& vocab, const std::filesystem::path& merges, Bpe& bpe) {
  const MappedFile vocabFile(vocab);
  JsonScanner scanner(textOf(vocabFile), "vocab.json");
  reserveFor(vocabFile.text().size(), bpe);
  readVocabulary(scanner, bpe.vocabulary);
  const MappedFile mergesFile(merges);
  std::string_view rest = textOf(mergesFile);
  for (size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with("#version") || bpe.addMerge(line)) continue;
    fail(ErrorKind::kInvalidInput, "{}, line {}: \"{}\" does not join two tokens of the vocabulary into a third",
         merges.filename().string(), number, printable(line));
  }
}

}  // namespace reprise
