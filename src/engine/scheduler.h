#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "cache/context_cache_manager.h"
#include "engine/sequence.h"
#include "program/step.h"

namespace reprise {

// The tokens that a sequence computes in one step.
struct Grant {
  Sequence* sequence = nullptr;
  int count = 0;
};

// Decides each step, first come, first served: the running sequences are always the oldest in the queue.
//
// The oldest of all runs in every step and is never pre-empted, so every sequence ends however small the pools are.
// Prompts also finish in order, so the decodes stand first and no prefill can crowd them out.
//
// Attachments are the exception. A step has the tokens of at most one piece, of the oldest prompt that has any left, so
// that others take a step between the encoder's. The rest of its chunk goes to the prompts behind, which may finish
// sooner.
class Scheduler {
 public:
  Scheduler(ContextCacheManager& cache, const StepLimits& limits, int prefillChunk);

  // `queue` is in order of arrival. Starts, prepares and pre-empts its sequences, and aborts one that can never fit.
  std::span<const Grant> plan(std::list<Sequence>& queue);

  int64_t preemptions() const { return preemptions_; }
  int64_t reusedTokens() const { return reusedTokens_; }

 private:
  void admit(std::list<Sequence>& queue);
  bool start(Sequence& sequence);
  void prepare();
  bool makeRoom(size_t grant);

  ContextCacheManager& cache_;
  int maxRows_;
  int maxOutputs_;
  int maxSequences_;
  int prefillChunk_;
  std::vector<Grant> grants_;  // one for each running sequence, until `prepare` drops the empty ones
  int64_t preemptions_ = 0;
  int64_t reusedTokens_ = 0;
};

}  // namespace reprise
