#include "pipeline/row_queue.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "base/error.h"
#include "base/utf8.h"
#include "pipeline/graph.h"

namespace reprise::pipeline {
namespace {

bool sameLayout(const PortValue& one, const PortValue& other) {
  return kindsAgree(one.kind, other.kind) && one.elementBytes == other.elementBytes && one.rate == other.rate &&
         std::equal(one.shape.begin() + 1, one.shape.end(), other.shape.begin() + 1, other.shape.end());
}

std::string describe(const PortValue& value) {
  std::string shape = "rows";
  for (size_t axis = 1; axis < value.shape.size(); ++axis) shape += fmt::format(", {}", value.shape[axis]);
  return fmt::format("{} [{}] of {} bytes each at the rate {}", toString(value.kind), shape, value.elementBytes,
                     value.rate);
}

}  // namespace

RowQueue::RowQueue(size_t limitBytes, PortKind kind)
    : firstLimit_(limitBytes), limit_(limitBytes), kind_(kind), layout_(emptyValue(kind)) {
  grow(storageBytes(limitBytes));
}

PortValue RowQueue::view() const {
  PortValue value = layout_;
  value.data = storage_.get() + begin_;
  value.shape[0] = static_cast<int64_t>((end_ - begin_) / layout_.rowBytes());
  return value;
}

PortValue RowQueue::fitting(const PortValue& rows) const {
  if (rows.bytes() <= room()) return rows;
  auto count = static_cast<int64_t>(room() / rows.rowBytes());
  if (!kindsAgree(rows.kind, PortKind::kText)) return rows.slice(0, empty() ? std::max<int64_t>(count, 1) : count);

  constexpr int64_t kLongestTail = 3;
  const auto insideCharacter = [&](int64_t at) { return at < rows.rows() && continuesCharacter(rows.text()[at]); };
  for (int64_t back = 0; back < kLongestTail && count > 0 && insideCharacter(count); ++back) --count;
  if (count == 0 && empty()) {
    for (count = 1; count <= kLongestTail && insideCharacter(count);) ++count;
  }
  return rows.slice(0, count);
}

void RowQueue::push(const PortValue& rows) {
  const size_t bytes = rows.bytes();
  if (bytes == 0) return;
  if (rows.data == nullptr) fail(ErrorKind::kInvalidInput, "a value has rows but no data.");
  if (!started_) {
    layout_ = rows;
    started_ = true;
  } else if (!sameLayout(layout_, rows)) {
    fail(ErrorKind::kInvalidInput, "a stream of {} was sent {}. Keep one layout for the whole request.",
         describe(layout_), describe(rows));
  }
  if (bytes > size_ - end_) grow(2 * (end_ - begin_ + bytes));
  std::memcpy(storage_.get() + end_, rows.data, bytes);
  end_ += bytes;
}

// With twice the limit in storage, the rest moves only once for each limit's worth that has passed. A queue
// far past its limit waits until half of it has gone, or draining it in pieces would take quadratic time.
void RowQueue::drop(int64_t rows) {
  begin_ += static_cast<size_t>(rows) * layout_.rowBytes();
  if (begin_ < std::max(limit_, end_ - begin_) && !empty()) return;
  std::memmove(storage_.get(), storage_.get() + begin_, end_ - begin_);
  end_ -= begin_;
  begin_ = 0;
}

bool RowQueue::widen(size_t mostBytes) {
  const size_t wider = 2 * std::max(limit_, end_ - begin_);
  if (wider > mostBytes) return false;
  limit_ = wider;
  if (size_ < storageBytes(limit_)) grow(storageBytes(limit_));
  return true;
}

void RowQueue::clear() {
  limit_ = firstLimit_;
  begin_ = end_ = 0;
  started_ = false;
  layout_ = emptyValue(kind_);
}

// Left uninitialised, so that a page takes memory only once it is used.
void RowQueue::grow(size_t bytes) {
  auto larger = std::make_unique_for_overwrite<std::byte[]>(bytes);
  if (!empty()) std::memcpy(larger.get(), storage_.get() + begin_, end_ - begin_);
  storage_ = std::move(larger);
  size_ = bytes;
  end_ -= begin_;
  begin_ = 0;
}

PortValue emptyValue(PortKind kind) {
  return {.shape = {0}, .kind = kind, .elementBytes = kind == PortKind::kAudio ? sizeof(float) : 1};
}

}  // namespace reprise::pipeline
