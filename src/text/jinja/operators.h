#pragma once

#include <cstdint>
#include <string_view>

#include "text/jinja/value.h"

// Python's operators, and Jinja's ways of reaching into a value.
namespace reprise::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// By its spelling, such as "//" or "not in". Null for any other text.
BinaryOperator findOperator(std::string_view spelling);

Value add(const Value& left, const Value& right);
Value negate(const Value& value);
Value modulo(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
// A number's whole part.
int64_t truncate(const Value& number);

// `value.name` prefers a method to an entry of that name, and `value[key]` the reverse. Both give an undefined value
// where there is neither.
Value getAttribute(const Value& value, std::string_view name);
Value getItem(const Value& value, const Value& key);
// A bound that was left out is none.
Value getSlice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace reprise::jinja
