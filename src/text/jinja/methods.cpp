// The methods of strings, lists and dicts. As in Jinja's immutable sandbox, none changes its value.
#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/characters.h"
#include "text/jinja/interpolation.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace reprise::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

template <Side kSide>
Value stripSide(Self self, Args arguments) {
  return strip(self.text(), arguments.get(0, "chars"), kSide);
}

template <Side kFrom>
Value splitFrom(Self self, Args arguments) {
  return split(self.text(), arguments.get(0, "sep"), arguments.get(1, "maxsplit", -1).integer(), kFrom);
}

template <Side kFrom>
Value partition(Self self, Args arguments) {
  const std::string_view separator = arguments.require(0, "sep").view();
  const Text& text = self.text();
  const size_t at = kFrom == Side::kLeft ? findFirst(text.view(), separator) : findLast(text.view(), separator);
  const size_t begin = at != kNowhere ? at : (kFrom == Side::kLeft ? text.size() : 0);
  const size_t end = at != kNowhere ? at + separator.size() : begin;
  return {Items{text.slice(0, begin), text.slice(begin, end), text.slice(end, text.size())}, ListKind::kTuple};
}

template <LetterCase kCase>
Value toCase(Self self, Args /*arguments*/) {
  return changeCase(self.text(), kCase);
}

template <Side kSide>
Value padSide(Self self, Args arguments) {
  const Value filler = arguments.get(1, "fillchar", Text(" "));
  if (filler.view().size() != 1 || !filler.text().fromRequest().empty()) {
    fail(ErrorKind::kUnsupported, "a string can only be padded with one ASCII character of the template's");
  }
  return pad(self.text(), arguments.require(0, "width").integer(), filler.view()[0], kSide);
}

// The part of the string that the optional `start` and `end` arguments select.
Value searchedPart(Self self, Args arguments) {
  if (arguments.positional.size() < 2) return self;
  return getSlice(self, arguments.get(1, "start"), arguments.get(2, "end", nullptr), nullptr);
}

template <Side kSide>
bool hasAffix(std::string_view text, std::string_view affix) {
  Budget::spendOnCopy(affix.size());
  return kSide == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value hasAnyAffix(Self self, Args arguments) {
  const Value part = searchedPart(self, arguments);
  const auto matches = [&](Self affix) { return hasAffix<kSide>(part.view(), affix.view()); };
  const Value& affixes = arguments.require(0, "affix");
  return affixes.is(Kind::kList) ? std::ranges::any_of(affixes.items(), matches) : matches(affixes);
}

template <Side kSide>
Value removeAffix(Self self, Args arguments) {
  const std::string_view affix = arguments.require(0, "affix").view();
  if (!hasAffix<kSide>(self.view(), affix)) return self;
  const size_t begin = kSide == Side::kLeft ? affix.size() : 0;
  return self.text().slice(begin, begin + self.view().size() - affix.size());
}

template <Side kFrom>
Value findPart(Self self, Args arguments) {
  const Value part = searchedPart(self, arguments);
  const std::string_view wanted = arguments.require(0, "sub").view();
  const size_t at = kFrom == Side::kLeft ? findFirst(part.view(), wanted) : findLast(part.view(), wanted);
  if (at == kNowhere) return -1;
  const Value start = arguments.get(1, "start");
  const size_t skipped = start.isMissing() ? 0 : getSlice(self, nullptr, start, nullptr).length();
  return skipped + countCharacters(part.view().substr(0, at));
}

template <Side kFrom>
Value indexOfPart(Self self, Args arguments) {
  Value index = findPart<kFrom>(self, arguments);
  if (index.integer() < 0) failInTemplate("index() did not find its substring");
  return index;
}

Value countParts(Self self, Args arguments) {
  const Value part = searchedPart(self, arguments);
  const Value& wanted = arguments.require(0, "sub");
  return wanted.view().empty() ? part.length() + 1 : split(part.text(), wanted, -1, Side::kLeft).size() - 1;
}

Value replaceParts(Self self, Args arguments) {
  return replace(self.text(), arguments.require(0, "old").view(), arguments.require(1, "new").text(),
                 arguments.get(2, "count", -1).integer());
}

size_t countWhere(Self self, bool (*belongs)(char32_t)) {
  size_t count = 0;
  forEachCharacter(self.view(), [&](Character c) { count += belongs(c.code) ? 1 : 0; });
  return count;
}

template <bool (*kBelongs)(char32_t)>
Value consistsOf(Self self, Args /*arguments*/) {
  return self.isTrue() && countWhere(self, kBelongs) == self.length();
}

bool isLetterOrDigit(char32_t code) { return isLetter(code) || isDigit(code); }

const Builtins& stringMethods() {
  static const Builtins kMethods{
      {"capitalize", toCase<LetterCase::kCapitalized>},
      {"center", padSide<Side::kBoth>},
      {"count", countParts},
      {"endswith", hasAnyAffix<Side::kRight>},
      {"find", findPart<Side::kLeft>},
      {"format", [](Self s, Args a) -> Value { return formatWithBraces(s.text(), a); }},
      {"index", indexOfPart<Side::kLeft>},
      {"isalnum", consistsOf<isLetterOrDigit>},
      {"isalpha", consistsOf<isLetter>},
      {"isascii", [](Self s, Args) -> Value { return s.length() == s.view().size(); }},
      {"isdecimal", consistsOf<isDigit>},
      {"isdigit", consistsOf<isDigit>},
      {"islower", [](Self s, Args) -> Value { return countWhere(s, isLower) > 0 && countWhere(s, isUpper) == 0; }},
      {"isspace", consistsOf<isSpace>},
      {"isupper", [](Self s, Args) -> Value { return countWhere(s, isUpper) > 0 && countWhere(s, isLower) == 0; }},
      {"join", [](Self s, Args a) -> Value { return join(iterate(a.require(0, "iterable")).items(), s.text()); }},
      {"ljust", padSide<Side::kRight>},
      {"lower", toCase<LetterCase::kLower>},
      {"lstrip", stripSide<Side::kLeft>},
      {"partition", partition<Side::kLeft>},
      {"removeprefix", removeAffix<Side::kLeft>},
      {"removesuffix", removeAffix<Side::kRight>},
      {"replace", replaceParts},
      {"rfind", findPart<Side::kRight>},
      {"rindex", indexOfPart<Side::kRight>},
      {"rjust", padSide<Side::kLeft>},
      {"rpartition", partition<Side::kRight>},
      {"rsplit", splitFrom<Side::kRight>},
      {"rstrip", stripSide<Side::kRight>},
      {"split", splitFrom<Side::kLeft>},
      {"splitlines", [](Self s, Args a) -> Value { return splitLines(s.text(), a.get(0, "keepends").isTrue()); }},
      {"startswith", hasAnyAffix<Side::kLeft>},
      {"strip", stripSide<Side::kBoth>},
      {"title", toCase<LetterCase::kTitle>},
      {"upper", toCase<LetterCase::kUpper>},
      {"zfill", [](Self s, Args a) -> Value { return padWithZeros(s.text(), a.require(0, "width").integer()); }},
  };
  return kMethods;
}

Value copyOf(Self self, Args /*arguments*/) { return self; }

auto equalsArgument(Args arguments) {
  return [&wanted = arguments.require(0, "value")](Self item) { return equal(item, wanted); };
}

Value countItems(Self self, Args arguments) {
  return static_cast<int64_t>(std::ranges::count_if(self.items(), equalsArgument(arguments)));
}

Value indexOfItem(Self self, Args arguments) {
  const auto item = std::ranges::find_if(self.items(), equalsArgument(arguments));
  if (item == self.items().end()) failInTemplate("index() did not find its item");
  return static_cast<int64_t>(item - self.items().begin());
}

Value entryOrDefault(Self self, Args arguments) {
  const Value* entry = findEntry(self.entries(), arguments.require(0, "key"));
  return entry != nullptr ? *entry : arguments.get(1, "default", nullptr);
}

template <size_t kColumn>
Value columnOf(Self self, Args /*arguments*/) {
  Items column;
  for (const auto& entry : self.entries()) column.push_back(std::get<kColumn>(entry));
  return {std::move(column), ListKind::kDictView};
}

}  // namespace

Builtin findMethod(Kind kind, std::string_view name) {
  static const Builtins kListMethods{{"copy", copyOf}, {"count", countItems}, {"index", indexOfItem}};
  static const Builtins kDictMethods{
      {"copy", copyOf},
      {"get", entryOrDefault},
      {"items", [](Self self, Args) { return Value(pairsOf(self), ListKind::kDictView); }},
      {"keys", columnOf<0>},
      {"values", columnOf<1>},
  };
  if (kind == Kind::kString) return lookUp(stringMethods(), name);
  if (kind == Kind::kList) return lookUp(kListMethods, name);
  return kind == Kind::kDict ? lookUp(kDictMethods, name) : nullptr;
}

}  // namespace reprise::jinja
