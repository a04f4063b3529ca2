#include "engine/speech/segments.h"

#include <algorithm>

namespace reprise {

std::optional<int> cutIntoSegments(std::span<const int32_t> said, int32_t firstTimestamp,
                                   std::vector<WindowSegment>& segments) {
  const auto isTimestamp = [&](int32_t id) { return id >= firstTimestamp; };
  segments.clear();
  size_t first = 0;
  const auto cutAt = [&](size_t end) {
    segments.push_back(
        {said.subspan(first, end - first), std::max(said[first] - firstTimestamp, 0), said[end - 1] - firstTimestamp});
    first = end;
  };
  for (size_t at = 1; at < said.size(); ++at) {
    if (isTimestamp(said[at - 1]) && isTimestamp(said[at])) cutAt(at);
  }
  if (segments.empty()) {
    const auto last = std::find_if(said.rbegin(), said.rend(), isTimestamp);
    const bool timed = last != said.rend() && *last != firstTimestamp;
    segments.push_back({said, 0, timed ? std::optional(*last - firstTimestamp) : std::nullopt});
    return std::nullopt;
  }
  // A lone timestamp at the end says that no speech follows.
  if (isTimestamp(said.back()) && !isTimestamp(said[said.size() - 2])) {
    cutAt(said.size());
    return std::nullopt;
  }
  // As in transformers, the timestamp that opened the unfinished segment stays with the one before.
  WindowSegment& last = segments.back();
  last.tokens = {last.tokens.data(), last.tokens.size() + 1};
  return last.end;
}

}  // namespace reprise
