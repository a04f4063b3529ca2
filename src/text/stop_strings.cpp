#include "text/stop_strings.h"

#include <algorithm>

#include "base/utf8.h"

namespace reprise {

size_t StopStrings::Search::extend(size_t length, char next) const {
  while (length > 0 && stop[length] != next) length = fallback[length];
  return stop[length] == next ? length + 1 : 0;
}

StopStrings::StopStrings(std::span<const std::string> stops) {
  for (size_t place = 0; place < stops.size(); ++place) {
    // Half a character would match inside a whole one, and cut it.
    const std::string stop = sanitizeUtf8(stops[place]);
    if (stop.empty()) continue;
    Search& search = searches_.emplace_back(Search{stop, std::vector<size_t>(stop.size()), place});
    for (size_t length = 2; length < stop.size(); ++length) {
      search.fallback[length] = search.extend(search.fallback[length - 1], stop[length - 1]);
    }
    maxHeldBytes_ = std::max(maxHeldBytes_, stop.size() - 1);
  }
}

// What is held back is always the start of a stop string, so it needs no buffer.
std::string_view StopStrings::held() const {
  const auto longest = std::ranges::max_element(searches_, {}, &Search::matched);
  return longest == searches_.end() ? std::string_view() : std::string_view(longest->stop).substr(0, longest->matched);
}

bool StopStrings::push(std::string_view chunk, std::string& out) {
  if (stopped_) return true;
  out += held();
  for (const char next : chunk) {
    out += next;
    size_t stopLength = 0;
    for (Search& search : searches_) {
      search.matched = search.extend(search.matched, next);
      if (search.matched < search.stop.size() || search.matched <= stopLength) continue;
      stopLength = search.matched;
      found_ = search.place;
    }
    if (stopLength > 0) {
      out.resize(out.size() - stopLength);
      stopped_ = true;
      return true;
    }
  }
  out.resize(out.size() - held().size());
  return false;
}

void StopStrings::finish(std::string& out) {
  if (!stopped_) out += held();
  stopped_ = true;
}

}  // namespace reprise
