#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "formats/json_field.h"

// Strict reading, for a pipeline's file and its stages' configs. Errors name the key and the value.
namespace reprise::pipeline {

// Throws for a key that is not listed.
void allowKeys(const JsonField& object, std::span<const std::string_view> keys);
inline void allowKeys(const JsonField& object, std::initializer_list<std::string_view> keys) {
  allowKeys(object, std::span(keys));
}

// From `least` to `most`, or `fallback` where it is absent.
int readWhole(const JsonField& field, int least, int most, int fallback);
float readNumber(const JsonField& field, float least, float most, float fallback);

}  // namespace reprise::pipeline
