#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace reprise {

// Zeroed, page-aligned memory that takes room only where it has been written.
class Buffer {
 public:
  // Huge pages spare a streaming kernel its TLB misses, but are taken 2 MiB at a time.
  enum class Pages { kSmall, kHuge };
  static constexpr size_t kHugePageBytes = size_t{2} << 20;

  Buffer() = default;
  explicit Buffer(size_t bytes, Pages pages = Pages::kSmall);
  ~Buffer();
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Makes part of a Buffer take its room now. Its content stays.
void faultIn(std::span<std::byte> bytes);

}  // namespace reprise
