#include "engine/engine.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "base/stopwatch.h"
#include "engine/current_error.h"

namespace reprise {
namespace {

// A command that has its answer exits within this time, and so takes no memory for a request that never comes.
constexpr std::chrono::milliseconds kIdleBeforeWarming{2};

std::optional<Drafter::Head> headOf(const Drafter* drafter) { return drafter ? drafter->head() : std::nullopt; }

CacheLayout layoutOf(const Program& program, const MemoryPlan& plan, const std::optional<Drafter::Head>& head) {
  CacheLayout layout = cacheLayoutOf(program, plan);
  if (head) layout.draft = head->layout;
  return layout;
}

std::vector<MediaMark> marksOf(const Job& job, const AttachmentFeatures& features) {
  std::vector<MediaMark> marks;
  for (const AttachmentRun& run : job.attachments.runs()) {
    if (run.piece == 0 && run.first < std::ssize(job.prompt))
      marks.push_back({run.first, features.digestOf(*run.attachment)});
  }
  return marks;
}

void addTo(MultimodalMetrics& total, const MultimodalMetrics& more) {
  total.totalImages += more.totalImages;
  total.totalImageTokens += more.totalImageTokens;
  total.totalAudios += more.totalAudios;
  total.totalAudioTokens += more.totalAudioTokens;
  total.imageSeconds += more.imageSeconds;
  total.audioSeconds += more.audioSeconds;
}

}  // namespace

Engine::Engine(std::unique_ptr<Executable> executable, const Program& program, const MemoryPlan& plan,
               const BlockReuseConfig& reuse, std::unique_ptr<DiskStore> disk, std::unique_ptr<Drafter> drafter,
               std::unique_ptr<AttachmentFeatures> features)
    : limits_(plan.limits),
      vocabularySize_(program.vocabularySize()),
      layout_(layoutOf(program, plan, headOf(drafter.get()))),
      reuses_(reuse.enableReuse),
      executable_(std::move(executable)),
      disk_(std::move(disk)),
      drafter_(std::move(drafter)),
      features_(std::move(features)),
      storage_(*executable_, headOf(drafter_.get()).value_or(Drafter::Head()).executable, layout_.draftPool()),
      cache_(layout_, reuse, storage_, disk_.get()),
      saved_(cache_, layout_),
      scheduler_(cache_, limits_, plan.prefillChunk),
      inputs_(program, limits_),
      sampler_(vocabularySize_) {
  for (const Exposed& exposed : program.exposed) exposedWidths_.push_back(program[exposed.value].width);
  if (reuse.enableReuse) warmer_.emplace(cache_, layout_, storage_);
  if (drafter_) speculator_.emplace(*drafter_, plan);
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

std::shared_ptr<Channel> Engine::add(Arrivals& arrivals, Job job) const {
  checkJob(job, vocabularySize_, limits_.context);
  if (!job.attachments.runs().empty()) {
    job.cache.media = marksOf(job, *features_);
    // Features are shared under a root, and a job that bypasses the cache must share none.
    if (!reuses_ || job.cache.lookup == LookupPolicy::kBypass)
      job.cache.root = derivedHash(job.cache.root, ++privateRoots_);
  }
  const bool speculates = drafter_ && job.speculates;
  job.cache.drafts = speculates && drafter_->head();
  // This depends on the request alone, since a device and the host may draw different tokens with one random number.
  job.sampling.onDevice =
      picker_ != nullptr && !job.constraint && job.sampling.logitBias.empty() && !job.sampling.penalizes();
  const int hiddenWidth = job.keepsHidden ? exposedWidths_.at(static_cast<size_t>(*job.keepsHidden)) : 0;
  Sequence& sequence = arrivals.sequences_.emplace_back(std::move(job), limits_, vocabularySize_, hiddenWidth);
  if (speculates) sequence.draft().state = drafter_->makeState(sequence.request());
  sequence.channel()->raiseOnEarlyCancel(earlyCancel_);
  return sequence.channel();
}

void Engine::submit(Arrivals& arrivals) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.splice(arrivals_.end(), arrivals.sequences_);
  }
  wake_.notify_one();
}

bool Engine::captureGraphs() {
  bool captured = false;
  callBetweenSteps(std::packaged_task<void()>([&] { captured = executable_->captureGraphs(); }));
  return captured;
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
    // The scheduler looks no further than a batch, so only a cancel changes anything behind that.
    retire(queue_.begin(), earlyCancel_->exchange(false) ? queue_.size() : static_cast<size_t>(limits_.maxSequences));
    const std::span<const Grant> batch = scheduler_.plan(queue_);
    publishMetrics();
    if (batch.empty()) continue;
    const std::optional<ValueRows> features = encode(batch);
    if (!features) continue;
    try {
      step(batch, *features);
    } catch (const std::exception&) {
      // Nothing says whose fault it was, and the step's state is half written.
      for (const Grant& grant : batch) grant.sequence->abort(currentError());
    }
  }
  for (Sequence& sequence : queue_) sequence.end(FinishReason::kCancelled);
  retire(queue_.begin());
}

// Waits until there is work. False once the engine is to stop.
bool Engine::receive() {
  std::list<std::packaged_task<void()>> tasks;
  std::unique_lock lock(mutex_);
  if (warmer_ && !hasWork()) warmPools(lock);
  wake_.wait(lock, [&] { return hasWork(); });
  const auto firstArrival = arrivals_.empty() ? queue_.end() : arrivals_.begin();
  queue_.splice(queue_.end(), arrivals_);
  tasks.swap(tasks_);
  const bool stopping = stopping_;
  lock.unlock();
  for (auto& task : tasks) task();
  retire(firstArrival);
  return !stopping;
}

bool Engine::hasWork() const { return stopping_ || !queue_.empty() || !arrivals_.empty() || !tasks_.empty(); }

void Engine::warmPools(std::unique_lock<std::mutex>& lock) {
  if (tokensSinceIdle_ > 0) warmer_->expect(std::exchange(tokensSinceIdle_, 0));
  if (warmer_->done()) return;
  wake_.wait_for(lock, kIdleBeforeWarming, [&] { return hasWork(); });
  while (!warmer_->done() && !hasWork()) {
    lock.unlock();
    warmer_->touchNext();
    lock.lock();
  }
}

// Closes the sequences that have ended, from `next` on, until it has passed so many that are `staying`.
void Engine::retire(std::list<Sequence>::iterator next, size_t staying) {
  while (next != queue_.end() && staying > 0) {
    Sequence& sequence = *next;
    if (sequence.channel()->cancelled()) sequence.end(FinishReason::kCancelled);
    if (sequence.saveAs() && !sequence.started() && !sequence.ended()) saved_.screen(sequence);
    if (!sequence.ended()) {
      ++next;
      --staying;
      continue;
    }
    if (sequence.generated() > 0) ++counted_.generation.totalRuns;
    counted_.generation.draftSteps += sequence.speculation().steps;
    counted_.generation.draftedTokens += sequence.speculation().drafted;
    counted_.generation.acceptedTokens += sequence.speculation().accepted;
    addTo(counted_.multimodal, sequence.media());
    publishMetrics();
    sequence.close();
    next = queue_.erase(next);
  }
}

// The features of the batch's attachment, if it has any. A failure ends their sequence alone, and gives nothing.
std::optional<ValueRows> Engine::encode(std::span<const Grant> batch) {
  for (const auto [sequence, count] : batch) {
    const AttachmentRun* run = sequence->attachmentWithin(count);
    if (run == nullptr) continue;
    try {
      return features_->of(*run, sequence->request().options().root, counted_.multimodal);
    } catch (const std::exception&) {
      sequence->abort(currentError());
      return std::nullopt;
    }
  }
  return ValueRows();
}

void Engine::step(std::span<const Grant> batch, const ValueRows& features) {
  const Stopwatch stopwatch;
  if (speculator_) speculator_->propose(batch);
  int64_t prefilled = 0;
  inputs_.clear();
  for (const auto [sequence, count] : batch) {
    if (!sequence->decoding()) prefilled += count;
    sequence->addTo(inputs_, count, features);
  }
  if (picker_ != nullptr) orderPicks(batch);
  const Stopwatch computing;
  const Logits logits = executable_->step(inputs_);
  const double stepSeconds = computing.seconds();
  deliver(batch, logits);
  if (speculator_) speculator_->observe(batch, *executable_, stepSeconds);
  advance(batch);

  const double secondsPerRow = stopwatch.seconds() / inputs_.rows();
  counted_.prefill.computedTokens += prefilled;
  counted_.prefill.seconds += secondsPerRow * static_cast<double>(prefilled);
  counted_.generation.seconds += secondsPerRow * static_cast<double>(inputs_.rows() - prefilled);
}

void Engine::orderPicks(std::span<const Grant> batch) {
  picker_->clear();
  int output = 0;
  for (const auto [sequence, count] : batch) {
    sequence->orderPicks(*picker_, count, std::exchange(output, output + sequence->outputsFor(count)));
  }
}

void Engine::deliver(std::span<const Grant> batch, const Logits& logits) {
  int output = 0;
  const StepInputs::Sequence* rows = inputs_.sequences().data();
  for (const auto [sequence, count] : batch) {
    const int firstOutput = std::exchange(output, output + sequence->outputsFor(count));
    const int before = sequence->generated();
    try {
      sequence->keepHidden(count, *executable_, rows++->firstRow);
      sequence->deliver(count, logits, firstOutput, sampler_);
    } catch (const std::exception&) {
      sequence->abort(currentError());
    }
    if (before == 0 && sequence->generated() > 0) ++counted_.prefill.totalRuns;
    counted_.generation.generatedTokens += sequence->generated() - before;
  }
}

void Engine::advance(std::span<const Grant> batch) {
  for (const auto [sequence, count] : batch) {
    if (!sequence->running()) continue;
    tokensSinceIdle_ += count + sequence->keptGuesses();
    sequence->advance();
    try {
      if (sequence->saveAs() && sequence->pending() == 0) saved_.save(*sequence);
    } catch (const std::exception&) {
      sequence->abort(currentError());
    }
  }
}

}  // namespace reprise
