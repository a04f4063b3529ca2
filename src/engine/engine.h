#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "cache/context_cache_manager.h"
#include "cache/disk_store.h"
#include "engine/attachment_features.h"
#include "engine/channel.h"
#include "engine/engine_metrics.h"
#include "engine/executable_storage.h"
#include "engine/job.h"
#include "engine/memory_plan.h"
#include "engine/pool_warmer.h"
#include "engine/sampler.h"
#include "engine/saved_prompts.h"
#include "engine/scheduler.h"
#include "engine/sequence.h"
#include "engine/speculation/speculator.h"
#include "program/backend.h"

namespace reprise {

// Jobs that reach the engine between the same two steps, so that they compute a shared prefix once.
class Arrivals {
  friend class Engine;
  // The nodes are made on the caller's thread, and only spliced from then on.
  std::list<Sequence> sequences_;
};

// Runs jobs together, a step at a time, on a thread of its own that sleeps when there are none. Any thread may call it.
class Engine {
 public:
  // The executable is `program`, bound for the plan's limits. The pools must hold a whole context, and a step must have
  // a row and an output for each sequence. `disk` may be null, and `drafter` too, unless the plan has a head.
  // Jobs with attachments need `features`.
  Engine(std::unique_ptr<Executable> executable, const Program& program, const MemoryPlan& plan,
         const BlockReuseConfig& reuse = {}, std::unique_ptr<DiskStore> disk = {},
         std::unique_ptr<Drafter> drafter = {}, std::unique_ptr<AttachmentFeatures> features = {});
  // Cancels the jobs that have not ended, and finishes the writes to disk.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Throws for a bad job, which then never reaches the queue. A good one starts after `submit`.
  std::shared_ptr<Channel> add(Arrivals& arrivals, Job job) const;
  void submit(Arrivals& arrivals);

  // These wait for the step that is running.
  bool captureGraphs();
  std::vector<SystemPromptKVCache> savedPrompts();
  bool releaseSavedPrompt(std::string_view id);

  // Counts all that a job did by the time that its channel ends.
  EngineMetrics metrics() const;

 private:
  void callBetweenSteps(std::packaged_task<void()> task);
  void run();
  bool receive();
  bool hasWork() const;
  void warmPools(std::unique_lock<std::mutex>& lock);
  void retire(std::list<Sequence>::iterator next, size_t staying = SIZE_MAX);
  std::optional<ValueRows> encode(std::span<const Grant> batch);
  void step(std::span<const Grant> batch, const ValueRows& features);
  void deliver(std::span<const Grant> batch, const Logits& logits);
  void advance(std::span<const Grant> batch);
  void orderPicks(std::span<const Grant> batch);
  void publishMetrics();

  const StepLimits limits_;
  const int vocabularySize_;
  std::vector<int> exposedWidths_;
  const CacheLayout layout_;
  const bool reuses_;
  mutable std::atomic<uint64_t> privateRoots_ = 0;
  const std::shared_ptr<std::atomic<bool>> earlyCancel_ = std::make_shared<std::atomic<bool>>(false);

  // The engine's thread alone uses these.
  std::unique_ptr<Executable> executable_;
  std::unique_ptr<DiskStore> disk_;
  std::unique_ptr<Drafter> drafter_;              // but for makeState
  std::unique_ptr<AttachmentFeatures> features_;  // but for digestOf
  ExecutableStorage storage_;
  ContextCacheManager cache_;
  std::optional<PoolWarmer> warmer_;
  std::optional<Speculator> speculator_;
  SavedPrompts saved_;
  Scheduler scheduler_;
  StepInputs inputs_;
  Sampler sampler_;
  TokenPicker* const picker_ = executable_->picker();
  std::list<Sequence> queue_;  // in order of arrival
  EngineMetrics counted_;
  int64_t tokensSinceIdle_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Sequence> arrivals_;
  std::list<std::packaged_task<void()>> tasks_;
  EngineMetrics published_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace reprise
