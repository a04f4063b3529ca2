#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace reprise {

// The size of a JSON document, as its brackets and commas show it. That is known long before a tree could be built.
struct JsonShape {
  size_t values = SIZE_MAX;
  size_t depth = SIZE_MAX;
  size_t items = SIZE_MAX;  // of the list that is the document, or that stands under `listKey` at its top
};

// Stops as soon as one of the three is above `most`. Malformed text is left for the parser to refuse.
JsonShape shapeOfJson(std::string_view text, const JsonShape& most, std::string_view listKey = {});

}  // namespace reprise
