#include "pipeline/runners/piper/phonemes.h"

#include <utf8proc.h>

#include <array>

#include "base/error.h"
#include "base/subprocess.h"
#include "base/utf8.h"
#include "pipeline/runners/piper/sentences.h"

namespace reprise::pipeline {
namespace {

constexpr char32_t kPad = '_';
constexpr char32_t kBegin = '^';
constexpr char32_t kEnd = '$';

// espeak-ng writes a line for each phrase, and names in brackets each language that it changes to.
void appendDecomposed(std::u32string& phonemes, std::string_view text, bool foldCase) {
  bool inBrackets = false;
  while (!text.empty()) {
    const Utf8Char next = decodeUtf8(text);
    text.remove_prefix(next.length);
    const char32_t c = next.codePoint == '\n' ? ' ' : next.codePoint;
    const bool skipped = inBrackets || c == '(' || (c == ' ' && (phonemes.empty() || phonemes.back() == ' '));
    inBrackets = !foldCase && (c == '(' || (inBrackets && c != ')'));
    if (skipped) continue;

    std::array<utf8proc_int32_t, 8> parts{};
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (foldCase ? UTF8PROC_CASEFOLD : 0));
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(c), parts.data(), parts.size(), options, nullptr);
    for (int i = 0; i < count && i < std::ssize(parts); ++i) phonemes += static_cast<char32_t>(parts[i]);
  }
}

}  // namespace

Phonemizer::Phonemizer(const JsonField& voice) {
  for (const auto& [phoneme, ids] : voice["phoneme_id_map"].members()) {
    if (phoneme.empty()) continue;
    const Utf8Char first = decodeUtf8(phoneme);
    if (first.length == phoneme.size()) ids_[first.codePoint] = ids.asList<int64_t>();
  }
  if (!ids_.contains(kPad) || !ids_.contains(kBegin) || !ids_.contains(kEnd)) {
    voice["phoneme_id_map"].refuse("a map that has _, ^ and $");
  }

  const JsonField type = voice["phoneme_type"];
  if (type.is("text")) return;
  if (type.given() && !type.is("espeak")) type.refuse(R"("espeak" or "text")");
  language_ = voice["espeak"]["voice"].as<std::string>();
  constexpr const char* kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-";
  if (language_.empty() || language_.find_first_not_of(kLetters) != std::string::npos) {
    voice["espeak"]["voice"].refuse("the name of a language, such as en-us");
  }
  if (!hasProgram("espeak-ng")) {
    fail(ErrorKind::kNotFound, "this voice needs the program espeak-ng. Install it: apt-get install espeak-ng");
  }
}

std::u32string Phonemizer::phonemesOf(std::string_view sentence, const std::function<bool()>& cancelled) const {
  std::u32string phonemes;
  // espeak-ng drops the marks, so it gets each clause alone.
  for (const Clause& clause : clausesOf(sentence)) {
    if (!phonemes.empty()) phonemes += ' ';
    if (language_.empty()) {
      appendDecomposed(phonemes, clause.words, true);
    } else {
      const std::vector<std::string> command = {"espeak-ng", "-q", "--ipa", "-b1", "--stdin", "-v", language_};
      appendDecomposed(phonemes, runProgram(command, clause.words + "\n", {.cancelled = cancelled}), false);
    }
    while (!phonemes.empty() && phonemes.back() == ' ') phonemes.pop_back();
    if (clause.mark != 0 && !phonemes.empty()) phonemes += static_cast<char32_t>(clause.mark);
  }
  return phonemes;
}

std::vector<int64_t> Phonemizer::idsOf(std::u32string_view phonemes) const {
  std::vector<int64_t> ids;
  const auto add = [&](char32_t phoneme) { ids.insert(ids.end(), ids_.at(phoneme).begin(), ids_.at(phoneme).end()); };
  add(kBegin);
  add(kPad);
  for (const char32_t phoneme : phonemes) {
    if (!ids_.contains(phoneme) || phoneme == kBegin || phoneme == kEnd) continue;
    add(phoneme);
    add(kPad);
  }
  add(kEnd);
  return ids;
}

}  // namespace reprise::pipeline
