#include "engine/scheduler.h"

#include <algorithm>
#include <exception>

#include "engine/current_error.h"

namespace reprise {
namespace {

// Neighbouring rows share one pass over their adapter. This is a stable sort that, unlike the library's, never
// allocates.
void groupByAdapter(std::span<Grant> grants) {
  const auto adapterOf = [](const Grant& grant) { return grant.sequence->adapter(); };
  for (auto next = grants.begin(); next != grants.end(); ++next) {
    std::rotate(std::ranges::upper_bound(grants.begin(), next, adapterOf(*next), {}, adapterOf), next, next + 1);
  }
}

// The tokens that a sequence can compute if the step brings the features of `pieces` pieces of its attachments.
int tokensWithin(const Sequence& sequence, size_t pieces) {
  const std::span<const AttachmentRun> runs = sequence.pendingAttachments();
  return pieces < runs.size() ? std::max(0, runs[pieces].first - sequence.computed()) : sequence.pending();
}

}  // namespace

Scheduler::Scheduler(ContextCacheManager& cache, const StepLimits& limits, int prefillChunk)
    : cache_(cache),
      maxRows_(limits.maxRows),
      maxOutputs_(limits.maxOutputs),
      maxSequences_(limits.maxSequences),
      prefillChunk_(prefillChunk) {
  grants_.reserve(maxSequences_);
}

std::span<const Grant> Scheduler::plan(std::list<Sequence>& queue) {
  grants_.clear();
  admit(queue);
  prepare();
  groupByAdapter(grants_);
  return grants_;
}

void Scheduler::admit(std::list<Sequence>& queue) {
  int rowsLeft = maxRows_;
  int outputsLeft = maxOutputs_;
  int chunkLeft = prefillChunk_;
  size_t piecesLeft = 1;
  bool open = true;
  int place = 0;
  for (Sequence& sequence : queue) {
    if (place++ == maxSequences_) break;
    if (!sequence.running()) {
      // Asked also of those that must wait anyway, so that a prefill under way keeps its state where they leave it.
      const bool awaits = cache_.awaitsPublisher(sequence.request());
      // Starting only when there are rows for it lets a sequence find all that those before it have published.
      open = open && !awaits && std::min(rowsLeft, chunkLeft) > 0 && start(sequence);
      if (!open) continue;
    }
    // The request behind a system prompt that is being saved is there to use it.
    if (sequence.saveAs()) open = false;
    int count = std::min(
        {sequence.pending(), rowsLeft, sequence.decoding() ? 1 : chunkLeft, tokensWithin(sequence, piecesLeft)});
    if (!sequence.pendingAttachments().empty()) piecesLeft = 0;
    if (sequence.scoring() && count >= outputsLeft) {
      count = outputsLeft;
      // No later prompt may finish before this one.
      chunkLeft = count;
    }
    if (sequence.outputsFor(count) > outputsLeft) count = 0;
    outputsLeft -= sequence.outputsFor(count);
    rowsLeft -= count;
    if (!sequence.decoding()) chunkLeft -= count;
    grants_.push_back({&sequence, count});
  }
}

bool Scheduler::start(Sequence& sequence) {
  try {
    const bool resumes = sequence.started();
    // A newcomer must leave everyone a page to grow into, or it would be pre-empted a few steps later.
    if (!sequence.start(cache_, static_cast<int>(grants_.size()) + 1)) return false;
    if (!resumes) reusedTokens_ += sequence.request().explanation().reusedTokens;
    return true;
  } catch (const std::exception&) {
    sequence.abort(currentError());
    return false;
  }
}

void Scheduler::prepare() {
  for (size_t i = 0; i < grants_.size(); ++i) {
    if (grants_[i].count > 0 && !makeRoom(i)) grants_[i].count = 0;
  }
  std::erase_if(grants_, [](const Grant& grant) { return grant.count == 0; });
}

// Pre-empts younger sequences, from the youngest on. With none left, this one sits the step out and keeps its lease.
bool Scheduler::makeRoom(size_t grant) {
  const auto [sequence, count] = grants_[grant];
  try {
    while (!sequence->prepare(count)) {
      if (grant + 1 == grants_.size()) return false;
      grants_.back().sequence->preempt();
      grants_.pop_back();
      ++preemptions_;
    }
    return true;
  } catch (const std::exception&) {
    sequence->abort(currentError());
    return false;
  }
}

}  // namespace reprise
