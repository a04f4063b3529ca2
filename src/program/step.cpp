#include "program/step.h"

#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {

StepInputs::StepInputs(const StepLimits& limits) : limits_(limits) {
  tokens_.reserve(limits.maxRows);
  positions_.reserve(limits.maxRows);
  pageTableStarts_.reserve(limits.maxRows);
  outputRows_.reserve(limits.maxOutputs);
  sequences_.reserve(limits.maxSequences);
  pages_.reserve(static_cast<size_t>(limits.maxSequences) * ceilDiv(limits.context, limits.pageSize));
}

void StepInputs::clear() {
  tokens_.clear();
  positions_.clear();
  pageTableStarts_.clear();
  outputRows_.clear();
  sequences_.clear();
  pages_.clear();
}

void StepInputs::add(std::span<const int32_t> tokens, int firstPosition, std::span<const PageId> pages, int outputs) {
  const int count = static_cast<int>(tokens.size());
  const int pageCount = ceilDiv(firstPosition + count, limits_.pageSize);
  const auto inPool = [&](PageId page) { return page >= PageId{0} && page < static_cast<PageId>(limits_.pages); };
  const bool fits = count > 0 && rows() + count <= limits_.maxRows && firstPosition + count <= limits_.context &&
                    outputs <= count && std::ssize(outputRows_) + outputs <= limits_.maxOutputs &&
                    std::ssize(sequences_) < limits_.maxSequences && pageCount <= std::ssize(pages) &&
                    std::ranges::all_of(pages.first(pageCount), inPool);
  if (!fits) fail(ErrorKind::kInternal, "{} tokens at position {} exceed the step's limits.", count, firstPosition);

  sequences_.push_back({rows(), count});
  for (int i = 0; i < count; ++i) {
    if (i >= count - outputs) outputRows_.push_back(rows());
    tokens_.push_back(tokens[i]);
    positions_.push_back(firstPosition + i);
    pageTableStarts_.push_back(static_cast<int32_t>(pages_.size()));
  }
  pages_.insert(pages_.end(), pages.begin(), pages.begin() + pageCount);
}

}  // namespace reprise
