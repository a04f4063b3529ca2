#include "formats/json.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/file_checks.h"
#include "formats/json_shape.h"

namespace reprise {
namespace {

using Member = std::pair<std::string, Json>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Json's own insertion searches every earlier key, so repeated keys are found by sorting instead.
std::vector<bool> moveRepeatsToFirstPlace(std::span<Member> members) {
  std::vector<uint32_t> order(members.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t i) -> const std::string& { return members[i].first; });
  std::vector<bool> repeated(members.size());
  for (size_t i = order.size(); i-- > 1;) {
    if (members[order[i]].first != members[order[i - 1]].first) continue;
    members[order[i - 1]].second = std::move(members[order[i]].second);
    repeated[order[i]] = true;
  }
  return repeated;
}

Json makeObject(std::span<Member> members) {
  constexpr size_t kFew = 8;
  Json object(Json::value_t::object);
  auto& entries = object.get_ref<Json::object_t&>();
  entries.reserve(members.size());
  if (members.size() <= kFew) {
    for (auto& [key, value] : members) {
      if (const auto earlier = entries.find(key); earlier != entries.end()) {
        earlier->second = std::move(value);
      } else {
        entries.emplace_back(std::move(key), std::move(value));
      }
    }
    return object;
  }
  const std::vector<bool> repeated = moveRepeatsToFirstPlace(members);
  for (size_t i = 0; i < members.size(); ++i) {
    if (!repeated[i]) entries.emplace_back(std::move(members[i].first), std::move(members[i].second));
  }
  return object;
}

Json makeNumber(std::string_view text) {
  if (const auto natural = parseAll<uint64_t>(text)) return *natural;
  if (const auto integer = parseAll<int64_t>(text)) return *integer;
  if (const auto real = parseAll<double>(text)) return *real;
  // Out of a double's range, at one end or the other.
  const bool negative = text.starts_with('-');
  const size_t exponent = text.find_first_of("eE");
  const bool tiny = exponent == std::string_view::npos ? text[negative ? 1 : 0] == '0' : text[exponent + 1] == '-';
  return (negative ? -1 : 1) * (tiny ? 0 : kInfinity);
}

// nlohmann's parser refuses what Python writes (NaN, lone surrogates), and takes quadratic time on big objects.
class Parser {
 public:
  Parser(std::string_view text, std::string_view sourceName, size_t firstLine)
      : text_(text), sourceName_(sourceName), firstLine_(firstLine) {}

  Json document() {
    Json root = value(0);
    skipSpace();
    if (!atEnd()) expected("the end of the text");
    return root;
  }

 private:
  Json value(int depth) {
    skipSpace();
    if (peek() == '"') return string();
    if (peek() == '{' || peek() == '[') {
      if (depth == kMaxJsonDepth) {
        refuse(ErrorKind::kCapacity, fmt::format("nested deeper than {} levels. Flatten it.", kMaxJsonDepth));
      }
      return text_[at_++] == '{' ? object(depth + 1) : array(depth + 1);
    }
    if (peek() >= '0' && peek() <= '9') return number();
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("null")) return nullptr;
    if (take("NaN")) return std::numeric_limits<double>::quiet_NaN();
    if (take("Infinity")) return kInfinity;
    if (take("-Infinity")) return -kInfinity;
    return number();
  }

  Json object(int depth) {
    const size_t first = members_.size();
    if (takeAfterSpace('}')) return Json::value_t::object;
    do {
      skipSpace();
      if (peek() != '"') expected("a key in double quotes");
      std::string key = string();
      if (!takeAfterSpace(':')) expected("':'");
      Json member = value(depth);
      members_.emplace_back(std::move(key), std::move(member));
    } while (takeAfterSpace(','));
    if (!take('}')) expected("',' or '}'");
    Json whole = makeObject(std::span(members_).subspan(first));
    members_.resize(first);
    return whole;
  }

  Json array(int depth) {
    if (takeAfterSpace(']')) return Json::value_t::array;
    Json::array_t items;
    do {
      items.push_back(value(depth));
    } while (takeAfterSpace(','));
    if (!take(']')) expected("',' or ']'");
    return items;
  }

  Json number() {
    const size_t start = at_;
    const bool negative = take('-');
    if (!take('0')) digits(negative ? "a digit" : "a value");
    if (take('.')) digits("a digit");
    if (take('e') || take('E')) {
      if (!take('+')) take('-');
      digits("a digit");
    }
    return makeNumber(text_.substr(start, at_ - start));
  }

  void digits(std::string_view wanted) {
    const size_t start = at_;
    while (peek() >= '0' && peek() <= '9') ++at_;
    if (at_ == start) expected(wanted);
  }

  std::string string() {
    std::string result;
    for (++at_;;) {
      const size_t start = at_;
      at_ += plainJsonPrefix(text_.substr(at_));
      while (static_cast<uint8_t>(peek()) >= ' ' && peek() != '"' && peek() != '\\') ++at_;
      const std::string_view run = text_.substr(start, at_ - start);
      if (validUtf8Prefix(run) == run.size()) {
        result += run;
      } else {
        result += sanitizeUtf8(run);
      }
      if (take('"')) return result;
      if (peek() != '\\') expected(atEnd() ? "a closing quote" : "a closing quote, or an escape such as \\n");
      escape(result);
    }
  }

  void escape(std::string& result) {
    std::string_view rest = text_.substr(at_);
    const char* wanted = takeJsonEscape(rest, result);
    at_ = text_.size() - rest.size();
    if (wanted != nullptr) expected(wanted);
  }

  bool atEnd() const { return at_ == text_.size(); }
  char peek() const { return atEnd() ? '\0' : text_[at_]; }

  void skipSpace() {
    while (isWhiteSpace(peek())) ++at_;
  }

  bool take(std::string_view word) {
    if (peek() != word[0] || !text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  bool take(char mark) {
    if (peek() != mark) return false;
    ++at_;
    return true;
  }

  bool takeAfterSpace(char mark) {
    skipSpace();
    return take(mark);
  }

  [[noreturn]] void expected(std::string_view wanted) const {
    const std::string_view rest = text_.substr(at_);
    const std::string found = atEnd() ? "the end" : "'" + printable(rest.substr(0, decodeUtf8(rest).length)) + "'";
    refuse(ErrorKind::kInvalidInput, fmt::format("invalid JSON: expected {} but found {}.", wanted, found));
  }

  // Columns count characters, as editors do.
  [[noreturn]] void refuse(ErrorKind kind, std::string_view problem) const {
    const std::string_view before = text_.substr(0, at_);
    const auto column = 1 + countCharacters(before.substr(before.rfind('\n') + 1));
    fail(kind, "{}, line {}, column {}: {}", sourceName_, firstLine_ + std::ranges::count(before, '\n'), column,
         problem);
  }

  std::string_view text_;
  std::string_view sourceName_;
  size_t firstLine_;
  size_t at_ = 0;
  std::vector<Member> members_;  // of all the objects that are open
};

}  // namespace

Json parseJson(std::string_view text, std::string_view sourceName, size_t firstLine) {
  if (text.size() > kMaxJsonBytes) {
    fail(ErrorKind::kCapacity, "{} is larger than the limit of {} for JSON. Split it.", sourceName,
         formatBytes(kMaxJsonBytes));
  }
  // A value takes two bytes or more, with its comma. Where the depth stops the count, it will stop the parser too.
  if (text.size() >= 2 * kMaxJsonValues &&
      shapeOfJson(text, {.values = kMaxJsonValues, .depth = kMaxJsonDepth}).values > kMaxJsonValues) {
    fail(ErrorKind::kCapacity, "{}, from line {}: more than {} values. Split it.", sourceName, firstLine,
         withCommas(kMaxJsonValues));
  }
  // Files that were joined end to end have a byte order mark on later lines too.
  return Parser(withoutByteOrderMark(text), sourceName, firstLine).document();
}

Json readJsonFile(const std::filesystem::path& path) {
  std::string bytes = readFile(path, kMaxJsonBytes);
  refuseFailedDownload(path, bytes);
  return parseJson(decodeText(std::move(bytes)), path.string());
}

Json readJsonObject(const std::filesystem::path& path) {
  Json json = readJsonFile(path);
  if (!json.is_object()) {
    fail(ErrorKind::kInvalidInput, "{} holds a JSON {}, not an object. Check that it is the right file.", path.string(),
         json.type_name());
  }
  return json;
}

size_t plainJsonPrefix(std::string_view text) {
  constexpr size_t kVectorBytes = 16;
  const auto isPlain = [](uint8_t byte) { return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\'; };
  size_t length = 0;
  for (; length + kVectorBytes <= text.size(); length += kVectorBytes) {
    // With no early exit, the compiler makes this a few vector instructions.
    uint8_t plain = 0;
    for (size_t i = 0; i < kVectorBytes; ++i) plain += isPlain(text[length + i]) ? 1 : 0;
    if (plain < kVectorBytes) break;
  }
  while (length < text.size() && isPlain(text[length])) ++length;
  return length;
}

const char* takeJsonEscape(std::string_view& rest, std::string& out) {
  // A run is read whole, so that surrogates can pair up.
  std::u16string units;
  for (; rest.starts_with("\\u"); rest.remove_prefix(4)) {
    rest.remove_prefix(2);
    const std::optional<uint16_t> unit = rest.size() < 4 ? std::nullopt : parseAll<uint16_t>(rest.substr(0, 4), 16);
    if (!unit) return "four hexadecimal digits";
    units += static_cast<char16_t>(*unit);
  }
  appendUtf16(out, units);
  if (!units.empty()) return nullptr;
  rest.remove_prefix(1);
  const size_t which = rest.empty() ? std::string_view::npos : std::string_view("\"\\/bfnrt").find(rest[0]);
  if (which == std::string_view::npos) return R"(an escape such as \n or \\ after the backslash)";
  out += "\"\\/\b\f\n\r\t"[which];
  rest.remove_prefix(1);
  return nullptr;
}

}  // namespace reprise
