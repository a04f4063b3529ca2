#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace reprise {

// An open file, or -1.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() { reset(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset(int number = -1) {
    if (number_ >= 0) close(number_);
    number_ = number;
  }

 private:
  int number_ = -1;
};

inline std::span<const std::byte> bytesOfText(std::string_view text) { return std::as_bytes(std::span(text)); }

// These move every byte and allocate nothing. Otherwise they return false, and errno says why, unless the file ended.
bool writeAll(int descriptor, std::span<const std::byte> bytes);
bool writeAllAt(int descriptor, std::span<const std::byte> bytes, uint64_t offset);
bool readAllAt(int descriptor, std::span<std::byte> bytes, uint64_t offset);

}  // namespace reprise
