#include "text/jinja/budget.h"

#include "base/error.h"
#include "base/numbers.h"

namespace reprise::jinja {

void Budget::Memory::grow(size_t bytes) {
  if (budget_ == nullptr) return;
  if (bytes > kMaxMemoryBytes - budget_->memory_) {
    fail(ErrorKind::kCapacity, "it needs more than {} of memory", formatBytes(kMaxMemoryBytes));
  }
  budget_->memory_ += bytes;
  bytes_ += bytes;
}

void Budget::failOnSteps() const {
  fail(ErrorKind::kCapacity, "it takes more than {} steps", withCommas(static_cast<int64_t>(allowedSteps_)));
}

void Budget::failOnDepth() { fail(ErrorKind::kCapacity, "it recurses more than {} levels deep", kMaxStackDepth); }

}  // namespace reprise::jinja
