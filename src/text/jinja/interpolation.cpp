#include "text/jinja/interpolation.h"

#include <algorithm>
#include <optional>
#include <string>

#include "base/utf8.h"
#include "text/jinja/characters.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace reprise::jinja {
namespace {

constexpr int64_t kMaxFloatPrecision = 100;

// What both kinds of pattern can say about one field.
struct Field {
  char filler = ' ';
  std::optional<Side> filledSide;
  bool plus = false;
  bool zeros = false;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = 0;
};

bool consume(std::string_view& rest, char wanted) {
  const bool found = rest.starts_with(wanted);
  if (found) rest.remove_prefix(1);
  return found;
}

int64_t consumeCount(std::string_view& rest) {
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  rest.remove_prefix(digits.size());
  return parseInteger(digits, 10).value_or(0);
}

// Reads [+][0][width][.precision][type].
void consumeField(std::string_view& rest, Field& field) {
  field.plus = consume(rest, '+');
  field.zeros = consume(rest, '0');
  field.width = consumeCount(rest);
  if (consume(rest, '.')) field.precision = consumeCount(rest);
  if (rest.empty()) return;
  field.type = rest.front();
  rest.remove_prefix(1);
}

std::string formatNumber(const Value& value, const Field& field) {
  Budget::spend(16);
  const std::string_view sign = field.plus ? "+" : "";
  if (std::string_view("dixXob").find(field.type) != kNowhere) {
    const std::string pattern = fmt::format("{{:{}{}}}", sign, field.type == 'i' ? 'd' : field.type);
    return fmt::format(fmt::runtime(pattern), truncate(value));
  }
  const int64_t precision = field.precision.value_or(6);
  if (std::string_view("feEg").find(field.type) == kNowhere || precision > kMaxFloatPrecision) {
    fail(ErrorKind::kUnsupported, "a string format other than s, r, d, x, o, b, f, e or g is not supported");
  }
  return fmt::format(fmt::runtime(fmt::format("{{:{}.{}{}}}", sign, precision, field.type)), value.number());
}

Text formatValue(const Value& value, const Field& field) {
  if (field.type != 0 && field.type != 's' && field.type != 'r') return Text(formatNumber(value, field));
  const Value string = field.type == 'r' ? represent(value) : toString(value);
  const size_t length = field.precision ? static_cast<size_t>(*field.precision) : kNowhere;
  return string.text().slice(0, offsetOfCharacter(string.view(), length));
}

Text formatField(const Value& value, const Field& field) {
  const Text text = formatValue(value, field);
  if (field.zeros && value.isNumber()) return padWithZeros(text, field.width);
  return pad(text, field.width, field.filler, field.filledSide.value_or(value.isNumber() ? Side::kLeft : Side::kRight));
}

Field parseBraceField(std::string_view spec) {
  constexpr std::string_view kAlignments = "><^";  // in the order of Side
  Field field;
  if (spec.size() > 1 && kAlignments.find(spec[1]) != kNowhere) {
    field.filler = spec.front();
    spec.remove_prefix(1);
  }
  if (!spec.empty() && kAlignments.find(spec.front()) != kNowhere) {
    field.filledSide = static_cast<Side>(kAlignments.find(spec.front()));
    spec.remove_prefix(1);
  }
  consumeField(spec, field);
  if (!spec.empty())
    fail(ErrorKind::kUnsupported, "a string format that ends in '{}' is not supported", printable(spec));
  return field;
}

// Takes what precedes `closer`, and drops both from `rest`.
std::string_view consumeUntil(std::string_view& rest, char closer) {
  const size_t end = rest.find(closer);
  if (end == kNowhere) failInTemplate("a string format lacks its '{}'", closer);
  const std::string_view inside = rest.substr(0, end);
  rest.remove_prefix(end + 1);
  return inside;
}

// Copies the pattern, with `expand(rest)` in place of each field. A doubled marker stands for itself.
template <class Expand>
Text interpolate(const Text& pattern, std::string_view markers, Expand expand) {
  Budget::spend(pattern.size());
  Text result;
  std::string_view rest = pattern.view();
  while (!rest.empty()) {
    const size_t begin = pattern.size() - rest.size();
    const size_t literal = std::min(rest.find_first_of(markers), rest.size());
    result.append(pattern, begin, begin + literal);
    if (literal == rest.size()) break;
    const char marker = rest[literal];
    rest.remove_prefix(literal + 1);
    if (consume(rest, marker)) {
      result.append(pattern, begin + literal, begin + literal + 1);
    } else if (pattern.originAt(begin + literal) == Origin::kRequest) {
      // The field's own filler and cut are then the user's choice.
      result.append(expand(rest).view(), Origin::kRequest);
    } else {
      result.append(expand(rest));
    }
  }
  return result;
}

}  // namespace

Text formatWithPercent(const Text& pattern, const Value& values) {
  const bool isTuple = values.is(Kind::kList) && values.listKind() == ListKind::kTuple;
  const Value list = isTuple ? values : Value(Items{values});
  size_t next = 0;
  return interpolate(pattern, "%", [&](std::string_view& rest) {
    const Value* value = nullptr;
    if (consume(rest, '(')) {
      value = findNamedEntry(values.entries(), consumeUntil(rest, ')'));
    } else if (next < list.items().size()) {
      value = &list.items()[next++];
    }
    if (value == nullptr) failInTemplate("a string format lacks one of its values");
    Field field;
    field.filledSide = consume(rest, '-') ? Side::kRight : Side::kLeft;
    consumeField(rest, field);
    return formatField(*value, field);
  });
}

Text formatWithBraces(const Text& pattern, const Arguments& arguments) {
  size_t next = 0;
  return interpolate(pattern, "{}", [&](std::string_view& rest) {
    const std::string_view inside = consumeUntil(rest, '}');
    const size_t colon = inside.find(':');
    std::string_view name = inside.substr(0, colon);
    const bool represented = name.ends_with("!r");
    if (represented || name.ends_with("!s")) name.remove_suffix(2);
    const size_t index = name.empty() ? next++ : static_cast<size_t>(parseInteger(name, 10).value_or(-1));
    const Value& value = arguments.require(index, name);
    const Field field = colon == kNowhere ? Field() : parseBraceField(inside.substr(colon + 1));
    return formatField(represented ? represent(value) : value, field);
  });
}

}  // namespace reprise::jinja
