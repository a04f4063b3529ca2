#include "engine/scheduler.h"

#include <algorithm>

#include "base/numbers.h"

namespace reprise {

size_t schedule(std::span<const Demand> queue, const StepLimits& limits, int prefillChunk, std::span<int> grants) {
  int rowsLeft = limits.maxRows;
  int chunkLeft = prefillChunk;
  int pagesNow = 0;
  int pagesSoon = 0;
  size_t count = 0;
  for (const Demand& demand : queue.first(std::min<size_t>(queue.size(), limits.maxSequences))) {
    pagesNow += ceilDiv(demand.length, limits.pageSize);
    pagesSoon += ceilDiv(std::min(demand.length + limits.pageSize, demand.maxLength), limits.pageSize);
    // A newcomer must leave everyone a page to grow into, or its prefill would be thrown away a few steps later.
    const bool running = demand.computed > 0;
    if ((running ? pagesNow : pagesSoon) > limits.pages) break;

    const int pending = demand.length - demand.computed;
    const bool decodes = running && pending == 1;
    const int grant = std::min({pending, rowsLeft, decodes ? 1 : chunkLeft});
    if (grant == 0) break;
    rowsLeft -= grant;
    if (!decodes) chunkLeft -= grant;
    grants[count++] = grant;
  }
  return count;
}

}  // namespace reprise
