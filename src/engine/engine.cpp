#include "engine/engine.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/stopwatch.h"
#include "engine/current_error.h"

namespace reprise {

Engine::Engine(std::unique_ptr<Executable> executable, const StepLimits& limits, int prefillChunk, int vocabularySize)
    : limits_(limits),
      prefillChunk_(prefillChunk),
      vocabularySize_(vocabularySize),
      executable_(std::move(executable)),
      inputs_(limits),
      sampler_(vocabularySize),
      pool_(limits.pages),
      grants_(limits.maxSequences) {
  demands_.reserve(limits.maxSequences);
  batch_.reserve(limits.maxSequences);
  thread_ = std::thread([this] { run(); });
}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::shared_ptr<Channel> Engine::submit(Job job) {
  checkJob(job, vocabularySize_, limits_.context);
  // The list node is made here and only spliced from now on.
  std::list<Sequence> node;
  std::shared_ptr<Channel> channel = node.emplace_back(std::move(job), limits_, vocabularySize_, pool_).channel();
  {
    const std::lock_guard lock(mutex_);
    arrivals_.splice(arrivals_.end(), node);
  }
  wake_.notify_one();
  return channel;
}

EngineMetrics Engine::metrics() const {
  const std::lock_guard lock(mutex_);
  return published_;
}

void Engine::publishMetrics() {
  const std::lock_guard lock(mutex_);
  published_ = counted_;
}

void Engine::run() {
  while (receive()) {
    retire();
    if (queue_.empty()) continue;
    plan();
    try {
      step();
    } catch (const std::exception&) {
      // Nothing says whose fault it was, and the step's state is half written.
      for (Sequence* sequence : batch_) sequence->end(FinishReason::kError, currentError());
    }
    publishMetrics();
  }
  for (Sequence& sequence : queue_) sequence.end(FinishReason::kCancelled);
  retire();
}

// Waits until there is work. False once the engine is to stop.
bool Engine::receive() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return stopping_ || !queue_.empty() || !arrivals_.empty(); });
  queue_.splice(queue_.end(), arrivals_);
  return !stopping_;
}

void Engine::retire() {
  queue_.remove_if([&](Sequence& sequence) {
    if (sequence.channel()->cancelled()) sequence.end(FinishReason::kCancelled);
    if (!sequence.ended()) return false;
    if (sequence.generated() > 0) ++counted_.generation.totalRuns;
    publishMetrics();
    sequence.close();
    return true;
  });
}

void Engine::plan() {
  batch_.clear();
  demands_.clear();
  for (Sequence& sequence : queue_) {
    if (std::ssize(batch_) == limits_.maxSequences) break;
    batch_.push_back(&sequence);
    demands_.push_back(sequence.demand());
  }
  const size_t count = schedule(demands_, limits_, prefillChunk_, grants_);
  for (size_t i = count; i < batch_.size(); ++i) {
    if (demands_[i].computed == 0) continue;
    batch_[i]->preempt();
    ++counted_.generation.preemptions;
  }
  batch_.resize(count);
}

void Engine::step() {
  const Stopwatch stopwatch;
  const int64_t decodes = std::ranges::count_if(batch_, &Sequence::decoding);
  inputs_.clear();
  for (size_t i = 0; i < batch_.size(); ++i) batch_[i]->addTo(inputs_, grants_[i]);
  deliver(executable_->step(inputs_));

  const int64_t prefilled = inputs_.rows() - decodes;
  const double secondsPerRow = stopwatch.seconds() / inputs_.rows();
  counted_.prefill.computedTokens += prefilled;
  counted_.prefill.seconds += secondsPerRow * static_cast<double>(prefilled);
  counted_.generation.seconds += secondsPerRow * static_cast<double>(decodes);
}

void Engine::deliver(const Logits& logits) {
  int output = 0;
  for (size_t i = 0; i < batch_.size(); ++i) {
    Sequence& sequence = *batch_[i];
    if (!sequence.advance(grants_[i])) continue;
    if (sequence.generated() == 0) ++counted_.prefill.totalRuns;
    try {
      sequence.extend(logits[output++], sampler_);
      ++counted_.generation.generatedTokens;
    } catch (const Error& error) {
      sequence.end(FinishReason::kError, error);
    }
  }
}

}  // namespace reprise
