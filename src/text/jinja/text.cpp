#include "text/jinja/text.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise::jinja {

void checkTextBytes(size_t bytes) {
  if (bytes > kMaxTextBytes) fail(ErrorKind::kCapacity, "it makes more than {} of text", formatBytes(kMaxTextBytes));
}

Origin Text::originAt(size_t offset) const {
  const auto range = firstRangePast(offset);
  return range != fromRequest_.end() && range->begin <= offset ? Origin::kRequest : Origin::kTemplate;
}

Text& Text::append(std::string_view bytes, Origin origin) {
  account(bytes.size());
  if (origin == Origin::kRequest) markFromRequest(size(), size() + bytes.size());
  bytes_ += bytes;
  return *this;
}

Text& Text::append(const Text& other, size_t begin, size_t end) {
  const size_t base = size();
  append(other.view().substr(begin, end - begin));
  for (auto range = other.firstRangePast(begin); range != other.fromRequest_.end() && range->begin < end; ++range) {
    markFromRequest(base + std::max(range->begin, begin) - begin, base + std::min(range->end, end) - begin);
  }
  return *this;
}

Text& Text::appendRepeated(char filler, size_t count) {
  account(count);
  bytes_.append(count, filler);
  return *this;
}

Text Text::slice(size_t begin, size_t end) const {
  Text part;
  part.append(*this, begin, end);
  return part;
}

void Text::account(size_t moreBytes) {
  checkTextBytes(size() + moreBytes);
  Budget::spendOnCopy(moreBytes);
  memory_.grow(moreBytes);
}

void Text::markFromRequest(size_t begin, size_t end) {
  if (begin == end) return;
  if (!fromRequest_.empty() && fromRequest_.back().end == begin) {
    fromRequest_.back().end = end;
    return;
  }
  Budget::spend();
  memory_.grow(sizeof(ByteRange));
  fromRequest_.push_back({begin, end});
}

std::vector<ByteRange>::const_iterator Text::firstRangePast(size_t offset) const {
  return std::ranges::upper_bound(fromRequest_, offset, {}, &ByteRange::end);
}

}  // namespace reprise::jinja
