#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"
#include "text/jinja/budget.h"

namespace reprise::jinja {

enum class Origin { kTemplate, kRequest };

// Throws where a string of this size is beyond the limit.
void checkTextBytes(size_t bytes);

// A string that knows which of its bytes came from the request. Whatever derives one string from another goes through
// this class, so that users' text never passes for the template's.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) { append(bytes, origin); }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  // Ascending, and never touching.
  const std::vector<ByteRange>& fromRequest() const { return fromRequest_; }
  Origin originAt(size_t offset) const;

  Text& append(std::string_view bytes, Origin origin = Origin::kTemplate);
  Text& append(const Text& other) { return append(other, 0, other.size()); }
  Text& append(const Text& other, size_t begin, size_t end);
  Text& appendRepeated(char filler, size_t count);

  Text slice(size_t begin, size_t end) const;
  Text copy() const { return slice(0, size()); }

 private:
  void account(size_t moreBytes);
  void markFromRequest(size_t begin, size_t end);
  std::vector<ByteRange>::const_iterator firstRangePast(size_t offset) const;

  std::string bytes_;
  std::vector<ByteRange> fromRequest_;
  Budget::Memory memory_;
};

}  // namespace reprise::jinja
