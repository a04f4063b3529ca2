#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace reprise::cli {

struct Line {
  std::string_view text;  // without its line feed
  size_t number = 0;      // from 1
};

// The first `most` lines that hold more than white space.
std::vector<Line> filledLines(std::string_view text, size_t most);

// Null where parseJson would throw.
Json tryParseJson(std::string_view text);

// One line, in which every number round-trips and broken UTF-8 is U+FFFD.
std::string toJsonLine(const Json& value);

}  // namespace reprise::cli
