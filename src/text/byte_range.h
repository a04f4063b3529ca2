#pragma once

#include <cstddef>
#include <string_view>

namespace reprise {

// The bytes [begin, end) of a text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
  std::string_view of(std::string_view text) const { return text.substr(begin, size()); }
  bool operator==(const ByteRange&) const = default;
};

}  // namespace reprise
