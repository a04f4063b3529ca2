#include "text/hf/vocabulary_files.h"

#include <algorithm>

#include "base/mapped_file.h"
#include "text/hf/fields.h"
#include "text/hf/json_scanner.h"

namespace reprise {
namespace {

// Room is reserved by the least that an entry takes in a file. What goes unused is never touched, and so costs no
// memory, whereas a table that grows leaves its old copies behind.
constexpr size_t kLeastEntryBytes = 6;

std::string_view textOf(const MappedFile& file) {
  std::string_view text = file.text();
  const std::string name = file.path().filename().string();
  if (text.size() > kMaxJsonBytes) fail(ErrorKind::kInvalidInput, "{} is over {} MiB", name, kMaxJsonBytes >> 20);
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorKind::kInvalidInput, "{} is a Git LFS pointer. Run `git lfs pull` in that folder.", name);
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text;
}

void readVocabulary(JsonScanner scanner, size_t fileBytes, Vocabulary& vocabulary) {
  vocabulary.reserve(fileBytes / kLeastEntryBytes, fileBytes);
  scanner.members([&](std::string_view token) { vocabulary.set(scanner.integer(), token, TokenKind::kNormal); });
  vocabulary.index();
}

void readMerges(JsonScanner scanner, size_t fileBytes, Bpe& bpe) {
  bpe.merges.reserve(fileBytes / kLeastEntryBytes);
  std::string leftBuffer;
  std::string rightBuffer;
  const auto addPair = [&] {
    const std::string_view left = scanner.string(leftBuffer);
    scanner.expect(',');
    const std::string_view right = scanner.string(rightBuffer);
    scanner.expect(']');
    return bpe.addMerge(left, right);
  };
  scanner.elements([&] {
    const bool added = scanner.accept('[') ? addPair() : bpe.addMerge(scanner.string(leftBuffer));
    if (!added) scanner.failHere("this merge does not join two tokens of the vocabulary into a third");
  });
}

struct BigValues {
  ByteRange vocab;
  ByteRange merges;
};

BigValues locateBigValues(JsonScanner scanner) {
  BigValues found;
  scanner.members([&](std::string_view section) {
    if (section != "model") {
      scanner.skipValue();
      return;
    }
    scanner.members([&](std::string_view key) {
      const ByteRange value = scanner.skipValue();
      if (key == "vocab") found.vocab = value;
      if (key == "merges") found.merges = value;
    });
  });
  return found;
}

std::string withoutBigValues(std::string_view text, const BigValues& values) {
  const auto [first, second] = std::ranges::minmax(values.vocab, values.merges, {}, &ByteRange::begin);
  std::string rest;
  size_t done = 0;
  for (const ByteRange value : {first, second}) {
    if (value.size() == 0) continue;
    rest.append(text, done, value.begin - done).append("null");
    done = value.end;
  }
  return rest.append(text, done);
}

}  // namespace

Json readTokenizerJson(const std::filesystem::path& path, Bpe& bpe) {
  const MappedFile file(path);
  const std::string name = path.filename().string();
  const std::string_view text = textOf(file);
  const BigValues values = locateBigValues({text, name});
  Json rest = parseJson(withoutBigValues(text, values), name);
  // Early files, such as GPT-2's, name no type.
  const std::string type = stringField(field(rest, "model"), "type", "BPE");
  if (type != "BPE") refuse("model", type, "BPE");
  if (values.vocab.size() == 0 || values.merges.size() == 0) {
    fail(ErrorKind::kInvalidInput, "{} has no \"model\" with \"vocab\" and \"merges\"", name);
  }
  readVocabulary({text, name, values.vocab.begin}, values.vocab.size(), bpe.vocabulary);
  readMerges({text, name, values.merges.begin}, values.merges.size(), bpe);
  return rest;
}

void readVocabAndMerges(const std::filesystem::path& vocab, const std::filesystem::path& merges, Bpe& bpe) {
  const MappedFile vocabFile(vocab);
  readVocabulary({textOf(vocabFile), vocab.filename().string()}, vocabFile.text().size(), bpe.vocabulary);
  const MappedFile mergesFile(merges);
  std::string_view rest = textOf(mergesFile);
  bpe.merges.reserve(rest.size() / kLeastEntryBytes);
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
