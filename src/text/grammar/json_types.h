#pragma once

#include <functional>
#include <map>
#include <string>

#include "formats/json.h"

namespace reprise {

// A set of the kinds of JSON value. A number is an integer or a fraction.
using JsonTypes = unsigned;
inline constexpr JsonTypes kNullType = 1;
inline constexpr JsonTypes kBooleanType = 2;
inline constexpr JsonTypes kIntegerType = 4;
inline constexpr JsonTypes kFractionType = 8;
inline constexpr JsonTypes kStringType = 16;
inline constexpr JsonTypes kArrayType = 32;
inline constexpr JsonTypes kObjectType = 64;
inline constexpr JsonTypes kAnyType = 127;

JsonTypes typeOfValue(const Json& value);

// What each of a tool's arguments may be.
using ArgumentTypes = std::map<std::string, JsonTypes, std::less<>>;

}  // namespace reprise
