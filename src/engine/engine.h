#pragma once

#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/channel.h"
#include "engine/job.h"
#include "engine/page_pool.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "engine/sequence.h"
#include "program/backend.h"
#include "reprise/metrics.h"

namespace reprise {

struct EngineMetrics {
  LLMPrefillMetrics prefill;
  LLMGenerationMetrics generation;
};

// Runs jobs together, a step at a time, on a thread of its own that sleeps when there are none. Any thread may call it.
class Engine {
 public:
  // `limits` are those that the executable is bound for. The pool must hold a whole context, and a step must have a
  // row and an output for each sequence.
  Engine(std::unique_ptr<Executable> executable, const StepLimits& limits, int prefillChunk, int vocabularySize);
  // Cancels the jobs that have not ended.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Throws for a bad job, which then never reaches the queue.
  std::shared_ptr<Channel> submit(Job job);

  // Counts all that a job did by the time that its channel ends.
  EngineMetrics metrics() const;

 private:
  void run();
  bool receive();
  void retire();
  void plan();
  void step();
  void deliver(const Logits& logits);
  void publishMetrics();

  const StepLimits limits_;
  const int prefillChunk_;
  const int vocabularySize_;

  // The engine's thread alone uses these.
  std::unique_ptr<Executable> executable_;
  StepInputs inputs_;
  Sampler sampler_;
  PagePool pool_;
  std::list<Sequence> queue_;  // in order of arrival
  std::vector<Demand> demands_;
  std::vector<Sequence*> batch_;  // the start of the queue that this step runs
  std::vector<int> grants_;
  EngineMetrics counted_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Sequence> arrivals_;
  EngineMetrics published_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace reprise
