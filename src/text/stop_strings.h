#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

// Passes a stream of text on until a stop string appears in it, holding back whatever could still become one. It
// allocates nothing while `out` has room for the chunk and maxHeldBytes() more.
class StopStrings {
 public:
  // Empty strings are ignored.
  explicit StopStrings(std::span<const std::string> stops);

  // Appends the text that is now safe, and returns true once a stop string is complete; later text is dropped. The one
  // that ends first wins, and then the longest, so the result does not depend on where chunks end.
  bool push(std::string_view chunk, std::string& out);

  // Appends what was held back, when the stream ends with no stop.
  void finish(std::string& out);

  // The place in `stops` of the one that ended the stream.
  std::optional<size_t> found() const { return found_; }
  size_t maxHeldBytes() const { return maxHeldBytes_; }

 private:
  // Knuth-Morris-Pratt search for one string.
  struct Search {
    std::string stop;
    std::vector<size_t> fallback;  // For each prefix length, the longest shorter prefix that also ends it.
    size_t place = 0;
    size_t matched = 0;

    size_t extend(size_t length, char next) const;
  };

  std::string_view held() const;

  std::vector<Search> searches_;
  size_t maxHeldBytes_ = 0;
  bool stopped_ = false;
  std::optional<size_t> found_;
};

}  // namespace reprise
