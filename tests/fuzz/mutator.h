#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>

namespace reprise::testing {

inline constexpr std::string_view kWordBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
inline constexpr std::array kEdgeValues = {
    "0",    "1",   "-1",   "3",    "31",   "65536", "2147483647",          "4294967296",
    "1e99", "0.5", "null", "true", "\"\"", "[]",    "9223372036854775807", "{}"};

// Blind changes to bytes, words and numbers. Most bytes of a model's file are weights, so places near the start are
// favoured.
class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  std::string changed(std::string input) {
    for (size_t count = 1 + below(2); count > 0 && !input.empty(); --count) change(input);
    return input;
  }

  size_t below(size_t limit) { return random_() % limit; }

 private:
  size_t placeIn(const std::string& input) { return below(std::min(input.size(), size_t{512} << below(8))); }

  // The word or number at or after a place, as its start and length.
  std::pair<size_t, size_t> wordIn(const std::string& input, std::string_view starts) {
    const size_t inside = std::min(input.find_first_of(starts, placeIn(input)), input.size() - 1);
    const size_t start = input.find_last_not_of(kWordBytes, inside) + 1;
    return {start, std::min(input.find_first_not_of(kWordBytes, start), input.size()) - start};
  }

  void change(std::string& input) {
    const size_t at = placeIn(input);
    const size_t kind = below(10);
    if (kind < 3) {
      input[at] = static_cast<char>(kind == 0 ? below(256) : input[at] ^ 1 << below(8));
    } else if (kind < 6) {
      const auto [start, length] = wordIn(input, "0123456789");
      input.replace(start, length, kEdgeValues[below(kEdgeValues.size())]);
    } else if (kind < 8) {
      const auto [from, count] = wordIn(input, kWordBytes);
      const auto [start, length] = wordIn(input, kWordBytes);
      input.replace(start, length, input.substr(from, count));
    } else if (kind == 8) {
      input.erase(at, below(4) == 0 ? std::string::npos : 1 + below(16));
    } else {
      const size_t from = placeIn(input);
      input.insert(at, input.substr(from, 1 + below(64)));
    }
  }

  std::mt19937_64 random_;
};

}  // namespace reprise::testing
