#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace reprise {

// Finds a short string in a stream of bytes, holding back whatever could still become it.
class Delimiter {
 public:
  explicit Delimiter(std::string target = "") : target_(std::move(target)) {}

  // Appends to `before` what can no longer be part of it, and returns true on its last byte.
  bool push(char byte, std::string& before) {
    held_ += byte;
    while (!target_.starts_with(held_)) {
      before += held_.front();
      held_.erase(0, 1);
    }
    if (held_.empty() || held_.size() < target_.size()) return false;
    held_.clear();
    return true;
  }

  bool underWay() const { return !held_.empty(); }
  std::string release() { return std::exchange(held_, {}); }

 private:
  std::string target_;
  std::string held_;
};

}  // namespace reprise
