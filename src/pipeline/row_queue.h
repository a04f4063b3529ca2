#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "reprise/stage.h"

namespace reprise::pipeline {

// Rows of one layout, in one piece of memory. Its first rows fix the layout.
class RowQueue {
 public:
  // Adding rows moves none and allocates nothing while the queue holds no more than `limitBytes`, or one row.
  explicit RowQueue(size_t limitBytes, PortKind kind = PortKind::kText);

  PortValue view() const;
  bool empty() const { return begin_ == end_; }
  bool started() const { return started_; }
  size_t room() const { return limit_ > end_ - begin_ ? limit_ - (end_ - begin_) : 0; }

  // The first rows that the limit lets in: at least one where the queue is empty, and no part of a character.
  PortValue fitting(const PortValue& rows) const;

  // Throws for rows of another layout.
  void push(const PortValue& rows);
  // It may move the rest.
  void drop(int64_t rows);
  // Doubles the limit, and may move the rows. False where it would pass `mostBytes`.
  bool widen(size_t mostBytes);
  // Forgets the layout and any widening too.
  void clear();

  // Of a queue with this limit.
  static size_t storageBytes(size_t limitBytes) { return 2 * limitBytes; }

 private:
  void grow(size_t bytes);

  size_t firstLimit_;
  size_t limit_;
  PortKind kind_;
  std::unique_ptr<std::byte[]> storage_;
  size_t size_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
  PortValue layout_;
  bool started_ = false;
};

// What a port that never carried a row holds at its end.
PortValue emptyValue(PortKind kind);

}  // namespace reprise::pipeline
