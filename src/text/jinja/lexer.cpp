#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "text/jinja/characters.h"

namespace reprise::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789_";

// Jinja reads every line ending as "\n", and drops one at the very end.
std::string normalizeLineEndings(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() && {
    while (position_ < source_.size()) lexTextAndTag();
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return position_ + ahead < source_.size() ? source_[position_ + ahead] : '\0'; }
  bool startsAt(size_t offset, std::string_view text) const { return source_.substr(offset).starts_with(text); }
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view advanceTo(size_t offset) {
    const std::string_view passed = source_.substr(position_, offset - position_);
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    position_ += passed.size();
    return passed;
  }

  size_t findTag() const {
    size_t at = source_.find('{', position_);
    while (at != kNowhere && !startsAt(at, "{{") && !startsAt(at, "{%") && !startsAt(at, "{#")) {
      at = source_.find('{', at + 1);
    }
    return at;
  }

  size_t pastOpener(size_t tag) const { return tag + (startsAt(tag + 2, "-") || startsAt(tag + 2, "+") ? 3 : 2); }

  // Where `word` ends, if the tag at this offset is a block that holds nothing else.
  std::optional<size_t> endOfBareWord(size_t tag, std::string_view word) const {
    const size_t begin = skipSpace(source_, pastOpener(tag));
    if (!startsAt(tag, "{%") || !startsAt(begin, word)) return std::nullopt;
    const size_t end = skipSpace(source_, begin + word.size());
    return startsAt(end, "%}") || startsAt(end, "-%}") || startsAt(end, "+%}") ? std::optional(end) : std::nullopt;
  }

  // Emits the text before a tag, less the white space that the tag removes.
  void lexTextBefore(size_t tag) {
    const bool startsLine = position_ == 0 || source_[position_ - 1] == '\n';
    std::string_view text = advanceTo(tag);
    if (tag != kNowhere && peek(2) == '-') {
      text = text.substr(0, skipSpaceBackwards(text, text.size()));
    } else if (tag != kNowhere && peek(2) != '+' && peek(1) != '{') {
      const size_t lastLine = text.rfind('\n') + 1;
      if ((lastLine > 0 || startsLine) && skipSpace(text, lastLine) == text.size()) text = text.substr(0, lastLine);
    }
    if (!text.empty()) emit(TokenKind::kText, text);
  }

  // Passes `closer` if it comes next, with its sign and the white space that it removes.
  bool consumeCloser(std::string_view closer, bool trimsNewline) {
    const char sign = peek() == '-' || (peek() == '+' && trimsNewline) ? peek() : '\0';
    const size_t begin = position_ + (sign != '\0' ? 1 : 0);
    if (!startsAt(begin, closer)) return false;
    advanceTo(begin + closer.size());
    if (sign == '-') advanceTo(skipSpace(source_, position_));
    if (sign == '\0' && trimsNewline && peek() == '\n') advanceTo(position_ + 1);
    return true;
  }

  void lexTextAndTag() {
    const size_t tag = findTag();
    lexTextBefore(tag);
    if (tag == kNowhere) return;
    if (const auto end = endOfBareWord(tag, "raw")) return lexRaw(*end);
    const char type = peek(1);
    advanceTo(pastOpener(tag));
    if (type == '#') return skipComment();
    emit(type == '%' ? TokenKind::kBlockBegin : TokenKind::kPrintBegin, "");
    lexTag(type == '%' ? "%}" : "}}");
  }

  void lexRaw(size_t endOfWord) {
    advanceTo(endOfWord);
    consumeCloser("%}", false);
    for (size_t tag = source_.find("{%", position_); tag != kNowhere; tag = source_.find("{%", tag + 1)) {
      if (const auto end = endOfBareWord(tag, "endraw")) {
        lexTextBefore(tag);
        advanceTo(*end);
        consumeCloser("%}", true);
        return;
      }
    }
    failOnSyntax(line_, "a raw block is never closed");
  }

  void skipComment() {
    const size_t end = source_.find("#}", position_);
    if (end == kNowhere) failOnSyntax(line_, "a comment is never closed");
    const bool hasSign = end > position_ && (source_[end - 1] == '-' || source_[end - 1] == '+');
    advanceTo(hasSign ? end - 1 : end);
    consumeCloser("#}", true);
  }

  void lexTag(std::string_view closer) {
    const int firstLine = line_;
    openBraces_ = 0;
    while (true) {
      advanceTo(skipSpace(source_, position_));
      if (position_ == source_.size()) failOnSyntax(firstLine, fmt::format("a tag lacks its '{}'", closer));
      if (openBraces_ <= 0 && consumeCloser(closer, closer == "%}")) break;
      lexToken();
    }
    emit(TokenKind::kTagEnd, closer);
  }

  void lexToken() {
    if (peek() == '"' || peek() == '\'') return lexString();
    if (isDigitAt(position_)) return lexNumber();
    const size_t end = endOfName(position_);
    if (end > position_) return emit(TokenKind::kName, advanceTo(end));
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (startsAt(position_, symbol)) return emit(TokenKind::kSymbol, advanceTo(position_ + 2));
    }
    openBraces_ += static_cast<int>(peek() == '{') - static_cast<int>(peek() == '}');
    emit(TokenKind::kSymbol, advanceTo(characterAt(source_, position_).end));
  }

  size_t endOfName(size_t end) const {
    while (end < source_.size()) {
      const Character c = characterAt(source_, end);
      if (!isLetter(c.code) && !isDigit(c.code) && c.code != '_') break;
      end = c.end;
    }
    return end;
  }

  bool isDigitAt(size_t offset) const {
    return offset < source_.size() && source_[offset] >= '0' && source_[offset] <= '9';
  }
  size_t endOfDigits(size_t begin) const { return std::min(source_.find_first_not_of(kDigits, begin), source_.size()); }

  void lexNumber() {
    if (peek() == '0' && std::string_view("xXoObB").find(peek(1)) != kNowhere) {
      return emit(TokenKind::kInteger, advanceTo(endOfName(position_)));
    }
    const size_t endOfInteger = endOfDigits(position_);
    size_t end = endOfInteger;
    if (source_[position_ - 1] != '.') {  // `pairs.0.1` is two subscripts
      if (startsAt(end, ".") && isDigitAt(end + 1)) end = endOfDigits(end + 1);
      if (startsAt(end, "e") || startsAt(end, "E")) {
        const size_t exponent = end + (startsAt(end + 1, "-") || startsAt(end + 1, "+") ? 2 : 1);
        if (isDigitAt(exponent)) end = endOfDigits(exponent);
      }
    }
    emit(end == endOfInteger ? TokenKind::kInteger : TokenKind::kFloat, advanceTo(end));
  }

  void lexString() {
    const int firstLine = line_;
    const std::string_view quote = advanceTo(position_ + 1);
    std::string value;
    while (!startsAt(position_, quote)) {
      if (position_ == source_.size()) failOnSyntax(firstLine, "a string is never closed");
      const std::string_view next = advanceTo(position_ + 1);
      value += next == "\\" ? lexEscape() : next;
    }
    advanceTo(position_ + 1);
    emit(TokenKind::kString, value);
  }

  // What follows a backslash. As in Python, an unknown escape keeps it.
  std::string lexEscape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv\n";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t index = kLetters.find(peek()); index != kNowhere) {
      advanceTo(position_ + 1);
      return std::string(kMeanings.substr(index, 1));
    }
    const bool isOctal = peek() >= '0' && peek() <= '7';
    const size_t hexLetter = std::string_view("xuU").find(peek());
    if (!isOctal && hexLetter == kNowhere) return "\\";
    if (!isOctal) advanceTo(position_ + 1);
    const size_t length = isOctal ? 3 : size_t{2} << hexLetter;
    const std::string_view digits = source_.substr(position_, length);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, isOctal ? 8 : 16).ptr;
    const auto used = static_cast<size_t>(end - digits.data());
    if ((!isOctal && used != length) || code > 0x10FFFF) failOnSyntax(line_, "a string has a broken escape");
    advanceTo(position_ + used);
    return encodeCharacter(code);
  }

  std::string_view source_;
  size_t position_ = 0;
  int line_ = 1;
  int openBraces_ = 0;  // within which "}}" does not end a tag
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  const std::string normalized = normalizeLineEndings(source);
  return Lexer(normalized).run();
}

void failOnSyntax(int line, std::string_view problem) { fail(ErrorKind::kInvalidInput, "line {}: {}", line, problem); }

}  // namespace reprise::jinja
