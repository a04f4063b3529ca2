#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "base/buffer.h"
#include "base/error.h"

namespace reprise {

// A vector that never allocates or moves. Its capacity is only address space, so it may be sized for the worst case.
template <class T>
class ReservedArray {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit ReservedArray(size_t capacity) : buffer_(capacity * sizeof(T)) {}

  void append(std::span<const T> items) {
    if ((size_ + items.size()) * sizeof(T) > buffer_.size()) fail(ErrorKind::kInternal, "a reserved array is full.");
    std::uninitialized_copy(items.begin(), items.end(), buffer_.as<T>() + size_);
    size_ += items.size();
  }
  void push(const T& item) { append({&item, 1}); }
  void truncate(size_t size) { size_ = size; }

  size_t size() const { return size_; }
  size_t capacity() const { return buffer_.size() / sizeof(T); }
  std::span<T> items() { return {buffer_.as<T>(), size_}; }
  std::span<const T> items() const { return slice(0, size_); }
  // Does not read the size, so one thread may look at old items while another appends.
  std::span<const T> slice(size_t begin, size_t end) const { return {buffer_.as<T>() + begin, end - begin}; }

 private:
  Buffer buffer_;
  size_t size_ = 0;
};

}  // namespace reprise
