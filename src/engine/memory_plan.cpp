#include "engine/memory_plan.h"

#include <algorithm>
#include <bit>
#include <string_view>

#include "base/error.h"
#include "base/numbers.h"
#include "engine/sampler.h"
#include "models/model.h"

namespace reprise {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20;
// Code that is not yet paged in, the threads' stacks, and the requests' own text and tokens.
constexpr uint64_t kProcessAllowance = 12 * kMiB;

constexpr int kDefaultPageSize = 32;
constexpr int kDefaultChunk = 512;
constexpr int kDefaultBatch = 16;
constexpr int kLeastChunk = 32;
// The chunk and the batch shrink to make room for the first; with less than the second, the model is refused.
constexpr int kUsefulContext = 4096;
constexpr int kLeastContext = 256;

constexpr int kMaxBatch = 1024;
constexpr int kMaxChunk = 1 << 16;
constexpr int kMaxContext = 1 << 24;
constexpr int kMaxPages = 1 << 24;

void checkSize(std::string_view flag, int value, int most) {
  if (value >= 0 && value <= most) return;
  fail(ErrorKind::kInvalidInput, "{} is {}, but must be from 1 to {}.", flag, value, withCommas(most));
}

void checkSizes(const RuntimeConfig& config, const ModelFacts& facts) {
  checkSize("--context", config.context, kMaxContext);
  checkSize("--max-batch", config.maxBatch, kMaxBatch);
  checkSize("--prefill-chunk", config.prefillChunk, kMaxChunk);
  checkSize("--cache-pages", config.cachePages, kMaxPages);
  const int pageSize = config.pageSize;
  if (pageSize != 0 && (pageSize < 4 || pageSize > 256 || !std::has_single_bit(static_cast<unsigned>(pageSize)))) {
    fail(ErrorKind::kInvalidInput, "--page-size is {}, but must be a power of two from 4 to 256.", pageSize);
  }
  if (facts.contextIsHardLimit && config.context > facts.context) {
    fail(ErrorKind::kInvalidInput, "--context is {}, but this model has positions for only {} tokens. Lower it.",
         withCommas(config.context), withCommas(facts.context));
  }
}

KvType kvTypeOf(KvPrecision precision) {
  if (precision == KvPrecision::kF32) return KvType::kF32;
  return precision == KvPrecision::kQ8 ? KvType::kQ8 : KvType::kF16;
}

// A fifth of what is free stays with the machine.
uint64_t defaultLimit(const MemoryState& memory) { return memory.resident + memory.available / 5 * 4; }

struct StepSize {
  int chunk = 0;
  int batch = 0;
  bool operator==(const StepSize&) const = default;
};

struct Planner {
  const Model& model;
  const Backend& backend;
  const RuntimeConfig& config;
  Outputs outputs;
  const MemoryState& memory;
  int pageSize = config.pageSize > 0 ? config.pageSize : kDefaultPageSize;

  int wantedContext() const {
    const int64_t pooled = config.cachePages > 0 ? int64_t{config.cachePages} * pageSize : kMaxContext;
    if (config.context > pooled) {
      fail(ErrorKind::kInvalidInput,
           "--context is {}, but {} pages of {} hold only {} tokens. Lower it or raise --cache-pages.",
           withCommas(config.context), withCommas(config.cachePages), pageSize, withCommas(pooled));
    }
    if (config.context > 0) return config.context;
    return static_cast<int>(std::min<int64_t>({model.facts.context, pooled, kMaxContext}));
  }

  // With the pages that fit: at least those of one sequence, and no more than a full batch could use.
  MemoryPlan planFor(StepSize step, int context) const {
    MemoryPlan plan{.prefillChunk = std::min(step.chunk, context)};
    const int rows = std::max(plan.prefillChunk, step.batch);
    const int sequencePages = ceilDiv(context, pageSize);
    plan.limits = {.maxRows = rows,
                   .maxOutputs = outputs == Outputs::kEveryToken ? rows : step.batch,
                   .maxSequences = step.batch,
                   .context = context,
                   .pageSize = pageSize,
                   .pages = config.cachePages > 0 ? config.cachePages : sequencePages,
                   .kv = kvTypeOf(config.kv)};
    const uint64_t batchPages = static_cast<uint64_t>(step.batch) * sequencePages;
    const MemoryNeed need = backend.measure(model.program, plan.limits);
    plan.process = memory.resident + kProcessAllowance + Sampler::scratchBytes(model.facts.vocabularySize) +
                   batchPages * sizeof(PageId);
    plan.weights = need.weights;
    plan.work = need.work;
    plan.perPage = need.perPage;
    plan.limit = config.memoryBytes > 0 ? config.memoryBytes : defaultLimit(memory);
    if (config.cachePages == 0 && plan.fits()) {
      const uint64_t spare = (plan.limit - plan.total()) / std::max<uint64_t>(plan.perPage, 1);
      plan.limits.pages = static_cast<int>(std::min<uint64_t>({sequencePages + spare, batchPages, kMaxPages}));
    }
    return plan;
  }

  // The longest context from `least` to `most` that fits, or else the plan for `least`.
  MemoryPlan longestContext(StepSize step, int least, int most) const {
    if (MemoryPlan whole = planFor(step, most); whole.fits()) return whole;
    MemoryPlan best = planFor(step, least);
    if (!best.fits()) return best;
    // A back end's scratch may grow with the context, so this searches rather than divides.
    for (int low = least / pageSize, high = ceilDiv(most, pageSize); high - low > 1;) {
      const int middle = (low + high) / 2;
      const MemoryPlan plan = planFor(step, middle * pageSize);
      if (plan.fits()) best = plan;
      (plan.fits() ? low : high) = middle;
    }
    return best;
  }

  StepSize halved(StepSize step) const {
    if (config.prefillChunk == 0) step.chunk = std::max(step.chunk / 2, kLeastChunk);
    if (config.maxBatch == 0) step.batch = std::max(step.batch / 2, 1);
    return step;
  }

  MemoryPlan plan() const {
    const int most = wantedContext();
    const auto atMost = [&](int context) { return config.context > 0 ? most : std::min(most, context); };
    const int batch = outputs == Outputs::kEveryToken ? 1 : kDefaultBatch;
    StepSize step{config.prefillChunk > 0 ? config.prefillChunk : kDefaultChunk,
                  config.maxBatch > 0 ? config.maxBatch : batch};
    StepSize smallest = step;
    while (smallest != halved(smallest)) smallest = halved(smallest);
    // Smaller steps are slower, which the last eighth of the context is not worth.
    const int least = atMost(kLeastContext);
    const int reachable = longestContext(smallest, least, most).limits.context;
    const int enough = reachable == most ? most : reachable - reachable / 8;
    while (step != smallest && !planFor(step, std::clamp(enough, least, atMost(kUsefulContext))).fits()) {
      step = halved(step);
    }
    return longestContext(step, least, most);
  }
};

}  // namespace

MemoryPlan planMemory(const Model& model, const Backend& backend, const RuntimeConfig& config, Outputs outputs,
                      const MemoryState& memory) {
  checkSizes(config, model.facts);
  return Planner{model, backend, config, outputs, memory}.plan();
}

void requireFit(const MemoryPlan& plan) {
  if (plan.fits()) return;
  // The process's own size differs a little from run to run, and the advice must work on the next one.
  const uint64_t enough = ceilDiv(plan.total(), kMiB) + 2;
  fail(ErrorKind::kCapacity,
       "the model needs {} of memory, but the limit is {}: {} of weights, {} of work space, {} for the state of {} "
       "tokens and {} for the process. Raise --memory to {}M, or choose narrower --weights or a shorter --context.",
       formatBytes(plan.total()), formatBytes(plan.limit), formatBytes(plan.weights), formatBytes(plan.work),
       formatBytes(plan.cache()), withCommas(int64_t{plan.limits.pages} * plan.limits.pageSize),
       formatBytes(plan.process), enough);
}

}  // namespace reprise
