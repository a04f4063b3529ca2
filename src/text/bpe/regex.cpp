#include "text/bpe/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

// The reference's \s is \p{White_Space}, which PCRE2 knows only from 10.40. PCRE2's own \s also takes U+180E.
constexpr std::string_view kUnicodeSpaces = R"(\t-\r\x{85}\p{Z})";

std::string translateEscape(std::string_view escape, bool inClass) {
  if (escape == R"(\s)") return inClass ? std::string(kUnicodeSpaces) : fmt::format("[{}]", kUnicodeSpaces);
  if (escape == R"(\S)") return inClass ? R"(\x{180E}\S)" : fmt::format("[^{}]", kUnicodeSpaces);
  return std::string(escape);
}

std::string translate(std::string_view pattern) {
  std::string translated;
  bool inClass = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    // PCRE2 would read these as plain characters, and quietly split text in other places.
    if (inClass && (rest.starts_with('[') || rest.starts_with("&&"))) {
      fail(ErrorKind::kUnsupported, "the pattern \"{}\" nests or intersects character classes", printable(pattern));
    }
    const std::string_view item = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    if (item == "[" || item == "]") inClass = item == "[";
    translated += translateEscape(item, inClass);
    rest.remove_prefix(item.size());
  }
  return translated;
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Regex::Regex(std::string_view pattern) : pattern_(pattern) {
  const std::string translated = translate(pattern);
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(units(translated), translated.size(), kOptions, &error, &offset, nullptr), pcre2_code_free);
  if (!code_)
    fail(ErrorKind::kUnsupported, "the pattern \"{}\" does not compile: {}", printable(pattern), describe(error));
  // Where the system forbids generated code this fails, and matching is interpreted.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Regex Regex::literal(std::string_view text) {
  constexpr std::string_view kOperators = R"(\^$.|?*+()[]{})";
  std::string pattern;
  for (const char next : text) {
    if (kOperators.find(next) != std::string_view::npos) pattern += '\\';
    pattern += next;
  }
  return Regex(pattern);
}

std::vector<ByteRange> Regex::findAll(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  std::vector<ByteRange> found;
  for (size_t from = 0; from < text.size();) {
    // Checking the rest of the text for every match would take quadratic time.
    const auto search = [&](uint32_t options) {
      return pcre2_match(code_.get(), units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK, match.get(),
                         nullptr);
    };
    int status = search(0);
    // The interpreter backtracks on the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) {
      fail(ErrorKind::kCapacity, "the tokenizer's pattern gave up on this text ({}). Shorten its longest run.",
           describe(status));
    }
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
    const bool empty = ends[0] == ends[1];
    if (!empty || found.empty() || found.back().end != ends[0]) found.push_back({ends[0], ends[1]});
    from = ends[1];
    if (empty && from < text.size()) from += decodeUtf8(text.substr(from)).length;
  }
  return found;
}

}  // namespace reprise
