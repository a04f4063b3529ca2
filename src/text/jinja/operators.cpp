#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "text/jinja/builtins.h"
#include "text/jinja/characters.h"
#include "text/jinja/interpolation.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace reprise::jinja {
namespace {

[[noreturn]] void failOnOperands(std::string_view spelling, const Value& left, const Value& right) {
  left.requireDefined();
  right.requireDefined();
  failInTemplate("'{}' does not work on {} and {}", spelling, left.typeName(), right.typeName());
}

[[noreturn]] void failOnOverflow() { fail(ErrorKind::kCapacity, "an integer does not fit 64 bits"); }

bool both(Kind kind, const Value& left, const Value& right) { return left.is(kind) && right.is(kind); }
bool bothWhole(const Value& left, const Value& right) { return left.isWhole() && right.isWhole(); }

Value addStrings(const Value& left, const Value& right) {
  const bool markup = left.isMarkup() || right.isMarkup();
  Text sum;
  for (const Value* part : {&left, &right}) {
    if (markup && !part->isMarkup()) {
      sum.append(escapeHtml(part->text()));
    } else {
      sum.append(part->text());
    }
  }
  return markup ? Value::markup(std::move(sum)) : std::move(sum);
}

Value subtract(const Value& left, const Value& right) {
  if (!bothWhole(left, right)) return left.number() - right.number();
  int64_t difference = 0;
  if (__builtin_sub_overflow(left.integer(), right.integer(), &difference)) failOnOverflow();
  return difference;
}

Value repeat(const Value& sequence, int64_t count) {
  if (sequence.is(Kind::kString)) {
    checkTextBytes(sequence.view().size() * std::clamp<int64_t>(count, 0, kMaxTextBytes + 1));
    Text text;
    for (int64_t i = 0; i < count && sequence.isTrue(); ++i) text.append(sequence.text());
    return text;
  }
  Items items;
  Budget::Memory memory;
  for (int64_t i = 0; i < count && !sequence.items().empty(); ++i) {
    memory.grow(sequence.items().size() * 2 * sizeof(Value));  // a vector may hold twice its size
    items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  }
  return {std::move(items), sequence.listKind()};
}

Value multiply(const Value& left, const Value& right) {
  if (!left.isNumber()) return repeat(left, right.integer());
  if (!right.isNumber()) return repeat(right, left.integer());
  if (!bothWhole(left, right)) return left.number() * right.number();
  int64_t product = 0;
  if (__builtin_mul_overflow(left.integer(), right.integer(), &product)) failOnOverflow();
  return product;
}

double divisor(const Value& value) {
  if (value.number() == 0) failInTemplate("division by zero");
  return value.number();
}

Value divide(const Value& left, const Value& right) { return left.number() / divisor(right); }

Value floorDivide(const Value& left, const Value& right) {
  const double by = divisor(right);
  if (!bothWhole(left, right)) return std::round((left.number() - modulo(left, right).number()) / by);
  if (by == -1) return negate(left);
  const bool roundsUp = left.integer() % right.integer() != 0 && (left.integer() < 0) != (by < 0);
  return left.integer() / right.integer() - (roundsUp ? 1 : 0);
}

Value power(const Value& left, const Value& right) {
  if (!bothWhole(left, right) || right.integer() < 0) return std::pow(left.number(), right.number());
  Value result = 1;
  for (int64_t i = 0; i < right.integer(); ++i) {
    Budget::spend();
    result = multiply(result, left);
  }
  return result;
}

Value concatenate(const Value& left, const Value& right) {
  Text text;
  print(text, left);
  print(text, right);
  return text;
}

bool lessOrEqual(const Value& left, const Value& right) { return less(left, right) || equal(left, right); }

// The positions that a slice takes from a sequence.
struct Stride {
  int64_t first;
  int64_t step;
  size_t count;

  size_t operator[](size_t i) const { return static_cast<size_t>(first + static_cast<int64_t>(i) * step); }
};

Stride resolveSlice(size_t size, const Value& start, const Value& stop, int64_t step) {
  if (step == 0) failInTemplate("a slice's step cannot be zero");
  const auto length = static_cast<int64_t>(size);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + length : bound.integer(), lowest, highest);
  };
  const int64_t first = resolve(start, step > 0 ? lowest : highest);
  const int64_t distance = resolve(stop, step > 0 ? highest : lowest) - first;
  if (distance == 0 || (distance > 0) != (step > 0)) return {first, step, 0};
  return {first, step, static_cast<size_t>((distance + (step > 0 ? -1 : 1)) / step + 1)};
}

// The offset of a character counted from either end, as a slice's bound is. It takes time only for what it passes.
size_t offsetOfBound(std::string_view text, int64_t bound) {
  if (bound >= 0) return offsetOfCharacter(text, static_cast<size_t>(bound));
  size_t offset = text.size();
  for (; bound < 0 && offset > 0; ++bound) offset = characterBefore(text, offset).begin;
  return offset;
}

Value characterOf(const Value& string, int64_t index) {
  const size_t offset = offsetOfBound(string.view(), index);
  if (offset == string.view().size()) return {};
  if (offset == 0 && index < -static_cast<int64_t>(index < 0 ? string.length() : 0)) return {};
  return string.text().slice(offset, characterAt(string.view(), offset).end);
}

Value itemOf(const Items& items, int64_t index) {
  const auto length = static_cast<int64_t>(items.size());
  if (index < -length || index >= length) return {};
  return items[static_cast<size_t>(index < 0 ? index + length : index)];
}

}  // namespace

BinaryOperator findOperator(std::string_view spelling) {
  using Operand = const Value&;
  static const std::map<std::string_view, BinaryOperator> kOperators{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floorDivide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](Operand a, Operand b) -> Value { return equal(a, b); }},
      {"!=", [](Operand a, Operand b) -> Value { return !equal(a, b); }},
      {"<", [](Operand a, Operand b) -> Value { return less(a, b); }},
      {">", [](Operand a, Operand b) -> Value { return less(b, a); }},
      {"<=", [](Operand a, Operand b) -> Value { return lessOrEqual(a, b); }},
      {">=", [](Operand a, Operand b) -> Value { return lessOrEqual(b, a); }},
      {"in", [](Operand a, Operand b) -> Value { return contains(b, a); }},
      {"not in", [](Operand a, Operand b) -> Value { return !contains(b, a); }},
  };
  return lookUp(kOperators, spelling);
}

Value add(const Value& left, const Value& right) {
  if (both(Kind::kString, left, right)) return addStrings(left, right);
  if (both(Kind::kList, left, right)) {
    const Budget::Memory memory((left.length() + right.length()) * sizeof(Value));
    Items items;
    items.reserve(left.length() + right.length());
    for (const Value* part : {&left, &right}) items.insert(items.end(), part->items().begin(), part->items().end());
    return {std::move(items), left.listKind()};
  }
  if (!left.isNumber() || !right.isNumber()) failOnOperands("+", left, right);
  if (!bothWhole(left, right)) return left.number() + right.number();
  int64_t sum = 0;
  if (__builtin_add_overflow(left.integer(), right.integer(), &sum)) failOnOverflow();
  return sum;
}

Value negate(const Value& value) { return value.isWhole() ? subtract(0, value) : -value.number(); }

Value modulo(const Value& left, const Value& right) {
  if (left.is(Kind::kString)) return formatWithPercent(left.text(), right);
  const auto withDivisorsSign = [](auto rest, auto by) {
    return rest != 0 && (rest < 0) != (by < 0) ? rest + by : rest;
  };
  const double by = divisor(right);
  if (!bothWhole(left, right)) return withDivisorsSign(std::fmod(left.number(), by), by);
  return by == -1 ? 0 : withDivisorsSign(left.integer() % right.integer(), right.integer());
}

bool less(const Value& left, const Value& right) {
  Budget::spend();
  if (bothWhole(left, right)) return left.integer() < right.integer();
  if (left.isNumber() && right.isNumber()) return left.number() < right.number();
  if (both(Kind::kString, left, right)) {
    Budget::spendOnCopy(std::min(left.view().size(), right.view().size()));
    return left.view() < right.view();  // UTF-8 sorts as its code points do
  }
  if (!both(Kind::kList, left, right)) failOnOperands("<", left, right);
  const auto [a, b] = std::ranges::mismatch(left.items(), right.items(), equal);
  return b != right.items().end() && (a == left.items().end() || less(*a, *b));
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return findFirst(container.view(), item.view()) != std::string_view::npos;
  if (container.is(Kind::kDict)) return findEntry(container.entries(), item) != nullptr;
  const Value list = iterate(container);
  return std::ranges::any_of(list.items(), [&](const Value& held) { return equal(held, item); });
}

int64_t truncate(const Value& number) {
  if (number.isWhole()) return number.integer();
  if (!(std::abs(number.number()) < static_cast<double>(std::numeric_limits<int64_t>::max()))) failOnOverflow();
  return static_cast<int64_t>(number.number());
}

Value getAttribute(const Value& value, std::string_view name) {
  value.requireDefined();
  if (value.is(Kind::kObject)) return value.object().attribute(name);
  if (const Builtin method = findMethod(value.kind(), name)) {
    return makeFunction([value, method](const Arguments& arguments) { return method(value, arguments); },
                        value.depth());
  }
  const Value* entry = value.is(Kind::kDict) ? findNamedEntry(value.entries(), name) : nullptr;
  return entry != nullptr ? *entry : Value();
}

Value getItem(const Value& value, const Value& key) {
  value.requireDefined();
  if (const Value* entry = value.is(Kind::kDict) ? findEntry(value.entries(), key) : nullptr) return *entry;
  if (key.is(Kind::kString)) return getAttribute(value, key.view());
  if (key.isWhole() && value.is(Kind::kString)) return characterOf(value, key.integer());
  if (key.isWhole() && value.is(Kind::kList)) return itemOf(value.items(), key.integer());
  return {};
}

Value getSlice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const int64_t stepSize = step.is(Kind::kNone) ? 1 : step.integer();
  if (value.is(Kind::kString)) {
    if (stepSize != 1) return join(getSlice(iterate(value), start, stop, step).items(), Text());
    const size_t begin = start.is(Kind::kNone) ? 0 : offsetOfBound(value.view(), start.integer());
    const size_t end = stop.is(Kind::kNone) ? value.view().size() : offsetOfBound(value.view(), stop.integer());
    return value.text().slice(begin, std::max(begin, end));
  }
  const Stride stride = resolveSlice(value.items().size(), start, stop, stepSize);
  Items items(stride.count);
  for (size_t i = 0; i < stride.count; ++i) items[i] = value.items()[stride[i]];
  return {std::move(items), value.listKind()};
}

}  // namespace reprise::jinja
