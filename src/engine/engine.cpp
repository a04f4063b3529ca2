#include "engine/engine.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/stopwatch.h"
#include "engine/current_error.h"

namespace reprise {
namespace {

class ExecutableStorage : public BlockStorage {
 public:
  explicit ExecutableStorage(Executable& executable) : executable_(executable) {}

  void copy(int pool, int from, int to) override { executable_.copyState(pool, from, to); }
  void read(int pool, int block, std::span<std::byte> bytes) override { executable_.readState(pool, block, bytes); }
  void write(int pool, int block, std::span<const std::byte> bytes) override {
    executable_.writeState(pool, block, bytes);
  }

 private:
  Executable& executable_;
};

}  // namespace

Engine::Engine(std::unique_ptr<Executable> executable, const Program& program, const MemoryPlan& plan,
               const BlockReuseConfig& reuse, std::unique_ptr<DiskStore> disk)
    : limits_(plan.limits),
      vocabularySize_(program.vocabularySize()),
      layout_(cacheLayoutOf(program, plan)),
      executable_(std::move(executable)),
      storage_(std::make_unique<ExecutableStorage>(*executable_)),
      disk_(std::move(disk)),
      cache_(layout_, reuse, *storage_, disk_.get()),
      saved_(cache_, layout_),
      scheduler_(cache_, limits_, plan.prefillChunk),
      inputs_(program, limits_),
      sampler_(vocabularySize_),
      thread_([this] { run(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::shared_ptr<Channel> Engine::add(Arrivals& arrivals, Job job) const {
  checkJob(job, vocabularySize_, limits_.context);
  return arrivals.sequences_.emplace_back(std::move(job), limits_, vocabularySize_).channel();
}

void Engine::submit(Arrivals& arrivals) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.splice(arrivals_.end(), arrivals.sequences_);
  }
  wake_.notify_one();
}

std::vector<SystemPromptKVCache> Engine::savedPrompts() {
  std::vector<SystemPromptKVCache> prompts;
  callBetweenSteps(std::packaged_task<void()>([&] { prompts = saved_.list(); }));
  return prompts;
}

bool Engine::releaseSavedPrompt(std::string_view id) {
  bool released = false;
  callBetweenSteps(std::packaged_task<void()>([&] { released = saved_.release(id); }));
  return released;
}

void Engine::callBetweenSteps(std::packaged_task<void()> task) {
  std::future<void> done = task.get_future();
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wake_.notify_one();
  done.get();
}

EngineMetrics Engine::metrics() const {
  const std::lock_guard lock(mutex_);
  EngineMetrics metrics = published_;
  metrics.waiting += static_cast<int>(arrivals_.size());
  return metrics;
}

void Engine::publishMetrics() {
  counted_.prefill.reusedTokens = scheduler_.reusedTokens();
  counted_.generation.preemptions = scheduler_.preemptions();
  counted_.running = 0;
  for (auto it = queue_.begin(); it != queue_.end() && it->running(); ++it) ++counted_.running;
  counted_.waiting = static_cast<int>(queue_.size()) - counted_.running;
  counted_.cache = {};
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    const PoolUsage usage = cache_.usage(pool);
    const uint64_t bytes = layout_.bytesOf(pool);
    counted_.cache.heldBytes += bytes * usage.held;
    counted_.cache.cachedBytes += bytes * usage.cached;
    counted_.cache.capacityBytes += bytes * layout_.blocksOf(pool);
  }
  const std::lock_guard lock(mutex_);
  published_ = counted_;
}

void Engine::run() {
  publishMetrics();
  while (receive()) {
    retire();
    const std::span<const Grant> batch = scheduler_.plan(queue_);
    publishMetrics();
    if (batch.empty()) continue;
    try {
      step(batch);
    } catch (const std::exception&) {
      // Nothing says whose fault it was, and the step's state is half written.
      for (const Grant& grant : batch) grant.sequence->abort(currentError());
    }
  }
  for (Sequence& sequence : queue_) sequence.end(FinishReason::kCancelled);
  retire();
}

// Waits until there is work. False once the engine is to stop.
bool Engine::receive() {
  std::list<std::packaged_task<void()>> tasks;
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return stopping_ || !queue_.empty() || !arrivals_.empty() || !tasks_.empty(); });
  queue_.splice(queue_.end(), arrivals_);
  tasks.swap(tasks_);
  const bool stopping = stopping_;
  lock.unlock();
  for (auto& task : tasks) task();
  return !stopping;
}

void Engine::retire() {
  queue_.remove_if([&](Sequence& sequence) {
    if (sequence.channel()->cancelled()) sequence.end(FinishReason::kCancelled);
    if (sequence.saveAs() && !sequence.started() && !sequence.ended()) saved_.screen(sequence);
    if (!sequence.ended()) return false;
    if (sequence.generated() > 0) ++counted_.generation.totalRuns;
    publishMetrics();
    sequence.close();
    return true;
  });
}

void Engine::step(std::span<const Grant> batch) {
  const Stopwatch stopwatch;
  const int64_t decodes = std::ranges::count_if(batch, &Sequence::decoding, &Grant::sequence);
  inputs_.clear();
  for (const auto [sequence, count] : batch) sequence->addTo(inputs_, count);
  deliver(batch, executable_->step(inputs_));

  const int64_t prefilled = inputs_.rows() - decodes;
  const double secondsPerRow = stopwatch.seconds() / inputs_.rows();
  counted_.prefill.computedTokens += prefilled;
  counted_.prefill.seconds += secondsPerRow * static_cast<double>(prefilled);
  counted_.generation.seconds += secondsPerRow * static_cast<double>(decodes);
}

void Engine::deliver(std::span<const Grant> batch, const Logits& logits) {
  int output = 0;
  for (const Grant& grant : batch) {
    Sequence& sequence = *grant.sequence;
    const int firstOutput = output;
    output += sequence.outputsFor(grant.count);
    const bool caughtUp = sequence.advance();
    try {
      const int scores = sequence.scoring() ? grant.count - (caughtUp ? 1 : 0) : 0;
      for (int i = 0; i < scores; ++i) {
        sequence.scorePrompt(sequence.computed() - grant.count + 1 + i, logits[firstOutput + i], sampler_);
      }
      if (!caughtUp) continue;
      if (sequence.saveAs()) {
        saved_.save(sequence);
        continue;
      }
      if (sequence.generated() == 0) ++counted_.prefill.totalRuns;
      sequence.extend(logits[output - 1], sampler_);
      ++counted_.generation.generatedTokens;
    } catch (const Error& error) {
      sequence.abort(error);
    }
  }
}

}  // namespace reprise
