#pragma once

#include <string>
#include <string_view>

namespace reprise::testing {

inline std::string repeated(std::string_view unit, size_t count) {
  std::string text;
  while (count-- > 0) text += unit;
  return text;
}

}  // namespace reprise::testing
