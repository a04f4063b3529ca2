#pragma once

#include <stdexcept>
#include <string>

namespace reprise {

enum class ErrorKind { kInvalidInput, kNotFound, kUnsupported, kCapacity, kIo, kInternal };

// The one exception type. Its message names the cause and the fix.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace reprise
