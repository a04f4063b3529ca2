#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace reprise {

// Some of a window's tokens. Its times count timestamps from the start of the window.
struct WindowSegment {
  std::span<const int32_t> tokens;
  int start = 0;
  std::optional<int> end;  // none for the end of the window
};

// Cuts a window's tokens between each two timestamps that stand side by side. Where the window ends inside a segment,
// that one is left out, and the result is the time from which the next window must hear it again.
std::optional<int> cutIntoSegments(std::span<const int32_t> said, int32_t firstTimestamp,
                                   std::vector<WindowSegment>& segments);

}  // namespace reprise
