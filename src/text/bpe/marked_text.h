#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "text/byte_range.h"

namespace reprise {

// Text that remembers, through every edit, which of its bytes are users' plain text.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view text, std::span<const ByteRange> plain = {});

  std::string_view text() const { return text_; }
  bool touchesPlain(ByteRange range) const;
  MarkedText slice(ByteRange range) const;

  // Makes an edited copy, from left to right.
  class Editor;

 private:
  void append(const MarkedText& source, ByteRange range);

  std::string text_;
  std::string marks_;  // For each byte, 1 if it is plain.
};

class MarkedText::Editor {
 public:
  explicit Editor(const MarkedText& source) : source_(source) {}

  // The new bytes are plain if any of the old ones was.
  void replace(ByteRange range, std::string_view replacement);
  MarkedText finish();

 private:
  const MarkedText& source_;
  MarkedText edited_;
  size_t done_ = 0;
};

}  // namespace reprise
