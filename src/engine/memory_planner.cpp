#include <algorithm>
#include <bit>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/numbers.h"
#include "device/sizing.h"
#include "engine/memory_plan.h"
#include "engine/pool_sizes.h"
#include "engine/sampler.h"
#include "engine/speculation/guess_picker.h"
#include "models/model.h"

namespace reprise {
namespace {

// Code that is not yet paged in, the threads' stacks, and the requests' own text and tokens.
constexpr uint64_t kProcessAllowance = uint64_t{12} << 20;

constexpr int kDefaultPageSize = 32;
constexpr int kDefaultChunk = 512;
constexpr int kDefaultBatch = 16;
constexpr int kLeastChunk = 32;
// The chunk and the batch shrink to make room for the first; with less than the second, the model is refused.
constexpr int kUsefulContext = 4096;
constexpr int kLeastContext = 256;

// Rows of logits for guesses and for scoring prompts. They may take a sixteenth of the memory for state.
constexpr int kUsefulOutputs = 32;
constexpr int kMaxOutputs = 256;
constexpr int kShareForOutputs = 16;
// Where the length adapts. A drafter with weights gets the least even where memory is short, or they would be wasted.
constexpr int kMostGuesses = 15;
constexpr int kLeastGuesses = 3;
constexpr int kTokensPerGuessSlot = 2048;

constexpr int kMaxBatch = 1024;
constexpr int kMaxChunk = 1 << 16;
constexpr int kMaxContext = 1 << 24;
constexpr int kMaxPages = 1 << 24;

// What the cache retains at most beyond a full batch, however small a token's state is.
constexpr int64_t kMaxRetainedTokens = 1 << 20;
constexpr int kLeastTokensPerSnapshot = 16;
// A derived context leaves the window and recurrent pools their share of a quarter of its tokens, up to this many.
constexpr int kReservedTokens = 16384;
constexpr uint64_t kLeastDiskQueue = uint64_t{32} << 20;

void checkSize(std::string_view flag, int value, int most) {
  if (value >= 0 && value <= most) return;
  fail(ErrorKind::kInvalidInput, "{} is {}, but must be from 1 to {}.", flag, value, withCommas(most));
}

void checkSizes(const RuntimeConfig& config, const ModelFacts& facts) {
  checkSize("--context", config.context, kMaxContext);
  checkSize("--max-batch", config.maxBatch, kMaxBatch);
  checkSize("--prefill-chunk", config.prefillChunk, kMaxChunk);
  checkSize("--cache-pages", config.cachePages, kMaxPages);
  checkSize("--draft-tokens", config.draftTokens, kMaxDraftTokens);
  const int pageSize = config.pageSize;
  if (pageSize != 0 && (pageSize < 4 || pageSize > 256 || !std::has_single_bit(static_cast<unsigned>(pageSize)))) {
    fail(ErrorKind::kInvalidInput, "--page-size is {}, but must be a power of two from 4 to 256.", pageSize);
  }
  if (facts.contextIsHardLimit && config.context > facts.context) {
    fail(ErrorKind::kInvalidInput, "--context is {}, but this model has positions for only {} tokens. Lower it.",
         withCommas(config.context), withCommas(facts.context));
  }
}

uint64_t defaultLimit(const MemoryState& memory) { return memory.resident + usableOnHost(memory.available); }

// The cache keeps what it has used, so without a limit from the user it stops well short of ours.
uint64_t defaultRetention(uint64_t available) { return available / 4; }

// The largest value from `low` to `high` that `holds`, or else `low`.
template <class Holds>
int64_t lastThatHolds(int64_t low, int64_t high, const Holds& holds) {
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (holds(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

struct StepSize {
  int chunk = 0;
  int batch = 0;
  int outputs = 1;  // where that is more than the batch
  bool operator==(const StepSize&) const = default;
};

struct Planner {
  const Model& model;
  const Backend& backend;
  const RuntimeConfig& config;
  Outputs outputs;
  const MemoryState& memory;
  const DraftSpec& draft;
  const EncoderMemory& encoders;
  bool drafts = draft.kind != DraftSpec::Kind::kNone;
  int pageSize = config.pageSize > 0 ? config.pageSize : kDefaultPageSize;
  bool reuse = config.blockReuseConfig.enableReuse && outputs == Outputs::kLastToken;

  std::optional<uint64_t> device = backend.deviceMemory();
  // Of the memory that holds the pools.
  uint64_t retention = defaultRetention(device.value_or(memory.available));

  PoolSizer sizerFor(StepSize step, int context) const {
    return {model.program, pageSize, context, std::min(step.chunk, context), step.batch, reuse};
  }

  PoolSizer sizerFor(const Program& program, const StatePlan& plan) const {
    return {program, pageSize, plan.limits.context, plan.prefillChunk, plan.limits.maxSequences, reuse};
  }

  bool pagesAreGiven(const PoolSizer& sizer, int pool) const {
    return config.cachePages > 0 && !sizer.isSlotPool(pool);
  }

  bool givenPagesHold(StepSize step, int context) const {
    for (int group = 0; group < std::ssize(model.program.pageGroups); ++group) {
      if (config.cachePages > 0 && sizerFor(step, context).perSequence(group) > config.cachePages) return false;
    }
    return true;
  }

  int fullContext() const { return config.context > 0 ? config.context : std::min(model.facts.context, kMaxContext); }

  int leastGuesses() const { return draft.tokens > 0 ? draft.tokens : (draft.hasProgram() ? kLeastGuesses : 0); }

  StepSize wantedStep() const {
    const int batch = outputs == Outputs::kEveryToken ? 1 : kDefaultBatch;
    StepSize step{config.prefillChunk > 0 ? config.prefillChunk : kDefaultChunk,
                  config.maxBatch > 0 ? config.maxBatch : batch};
    step.outputs += leastGuesses();
    // A window needs pages only for itself and a chunk, so a small pool can still run a long context.
    if (config.prefillChunk == 0 && givenPagesHold({1, step.batch}, fullContext())) {
      while (!givenPagesHold(step, fullContext())) step.chunk /= 2;
    }
    return step;
  }

  int wantedContext(StepSize step) const {
    const int wanted = fullContext();
    if (givenPagesHold(step, wanted)) return wanted;
    const auto pooled = static_cast<int>(
        lastThatHolds(1, wanted, [&](int64_t n) { return givenPagesHold(step, static_cast<int>(n)); }));
    if (config.context == 0) return pooled;
    const int64_t chunk = lastThatHolds(0, step.chunk, [&](int64_t n) {
      return givenPagesHold({static_cast<int>(n), step.batch}, wanted);
    });
    if (chunk > 0) {
      fail(ErrorKind::kInvalidInput,
           "{} pages of {} cannot hold a window and a chunk of {} tokens. Lower --prefill-chunk to {} or raise "
           "--cache-pages.",
           withCommas(config.cachePages), pageSize, withCommas(step.chunk), chunk);
    }
    fail(ErrorKind::kInvalidInput,
         "--context is {}, but {} pages of {} hold only {} tokens. Lower it or raise --cache-pages.",
         withCommas(config.context), withCommas(config.cachePages), pageSize, withCommas(pooled));
  }

  DraftSizes guessesFor(int maxOutputs) const {
    if (!drafts) return {};
    return {.most = draft.tokens > 0 ? draft.tokens : std::min(kMostGuesses, maxOutputs - 1),
            .fixed = draft.tokens > 0,
            .slots = leastGuesses()};
  }

  // Gives `state` the smallest pools that work, and adds all else that its program takes to `plan`.
  void addProgram(MemoryPlan& plan, StatePlan& state, const Program& program) const {
    const int groups = program.recurrentPool();
    const int context = state.limits.context;
    state.limits.pages.assign(groups, 0);
    state.limits.slots = 0;
    const PoolSizer sizer = sizerFor(program, state);
    const MemoryNeed need = backend.measure(program, state.limits);
    const int reserved = reuse && config.context == 0 ? std::min(context / 4, kReservedTokens) : 0;
    for (int pool = 0; pool < std::ssize(need.perBlock); ++pool) {
      const size_t tables = sizer.isSlotPool(pool) ? bookkeepingBytesPerSlot(pageSize, groups, context)
                                                   : bookkeepingBytesPerPage(pageSize, groups);
      state.pools.push_back({need.perBlock[pool], tables, sizer.perSequence(pool)});
      const int derived = std::max(sizer.least(pool), static_cast<int>(sizer.share(pool, reserved)));
      // Given pages hold the model's context, but a drafter may have no window.
      state.blocks(pool) = pagesAreGiven(sizer, pool) ? std::max(config.cachePages, sizer.perSequence(pool)) : derived;
      if (sizer.isSlotPool(pool)) state.limits.slots += state.guesses.slots;
      if (!config.cacheDir.empty())
        plan.diskQueue = std::max(plan.diskQueue, kLeastDiskQueue + 4 * need.perBlock[pool]);
    }
    // Each sequence's page tables stand in its lease and in the step's inputs.
    plan.process += uint64_t{2} * groups * state.limits.maxSequences * ceilDiv(context, pageSize) * sizeof(PageId);
    // A block from the disk is checked before it enters its pool.
    if (!config.cacheDir.empty() && !need.perBlock.empty()) plan.process += std::ranges::max(need.perBlock);
    plan.weights += need.weights;
    plan.work += need.work;
  }

  void addDrafter(MemoryPlan& plan) const {
    const int batch = plan.limits.maxSequences;
    // In one step, a sequence of a drafter may have one row more than in the model.
    plan.draft = {.limits = plan.limits, .prefillChunk = plan.prefillChunk + 1, .guesses = plan.guesses};
    plan.draft.limits.maxRows += batch;
    plan.draft.limits.maxOutputs = batch;
    if (draft.context > 0) plan.draft.limits.context = std::min(plan.limits.context, draft.context);
    addProgram(plan, plan.draft, draft.program);
    plan.process += GuessPicker::scratchBytes(model.facts.vocabularySize);
    if (draft.kind != DraftSpec::Kind::kHead || model.program.recurrent.empty()) return;
    plan.pools.back().tableBytes += draftBytesPerSlot(draftLayoutOf(draft.program, plan.draft));
  }

  MemoryPlan planFor(StepSize step, int context) const {
    MemoryPlan plan;
    plan.prefillChunk = std::min(step.chunk, context);
    const int rows = std::max({plan.prefillChunk, step.batch, drafts ? step.outputs : 0});
    plan.limits = {.maxRows = rows,
                   .maxOutputs = outputs == Outputs::kEveryToken ? rows : std::clamp(step.outputs, step.batch, rows),
                   .maxSequences = step.batch,
                   .context = context,
                   .pageSize = pageSize,
                   .kv = kvTypeOf(config.kv)};
    plan.guesses = guessesFor(plan.limits.maxOutputs);
    plan.process =
        memory.resident + config.reservedBytes + kProcessAllowance + Sampler::scratchBytes(model.facts.vocabularySize);
    plan.encoders = encoders;
    plan.process += encoders.process;
    plan.weights = encoders.weights;
    plan.work = encoders.work;
    addProgram(plan, plan, model.program);
    if (draft.hasProgram()) addDrafter(plan);
    plan.limit = config.memoryBytes > 0 ? config.memoryBytes : defaultLimit(memory);
    if (device) limitToDevice(plan);
    return plan;
  }

  void limitToDevice(MemoryPlan& plan) const {
    const uint64_t limit = plan.process + plan.diskQueue + usableOnGpu(*device);
    if (config.memoryBytes > 0 && config.memoryBytes <= limit) return;
    plan.limit = limit;
    plan.device = *device;
  }

  // Pools that take their memory at once must not take all there is for a context that nobody asked for.
  int modestContext(StepSize step, int most) const {
    if (!backend.commitsPools() || config.context > 0 || config.memoryBytes > 0 || config.cachePages > 0) return most;
    return static_cast<int>(lastThatHolds(std::min(most, kUsefulContext), most, [&](int64_t context) {
      const MemoryPlan plan = planFor(step, static_cast<int>(context));
      return plan.poolBytes() + plan.draft.poolBytes() <= retention;
    }));
  }

  // With memory to spare, every sequence of a batch can rewind a whole draft.
  static int guessSlotsBeside(const StatePlan& least, int64_t tokens) {
    const int useful = std::min(least.guesses.most * least.limits.maxSequences, kMaxOutputs);
    return std::max(least.guesses.slots, static_cast<int>(std::min<int64_t>(tokens / kTokensPerGuessSlot, useful)));
  }

  // The blocks that a pool should have beside `tokens` of full attention.
  int wantedBlocks(const Program& program, const StatePlan& least, int pool, int64_t tokens) const {
    const PoolSizer sizer = sizerFor(program, least);
    if (pagesAreGiven(sizer, pool)) return 0;
    // Short requests take more snapshots than ordinary conversations, so small ones get up to a fifth of the bytes.
    const auto share = [&](int64_t count) {
      if (!reuse || !sizer.isSlotPool(pool) || pool == 0) return sizer.share(pool, count);
      const uint64_t affordable = least.bytesOf(0, 1) * sizer.share(0, count) / 4 / least.bytesOf(pool, 1);
      return std::max(sizer.share(pool, count), std::min<int64_t>(affordable, count / kLeastTokensPerSnapshot));
    };
    // A request shorter than a window keeps as many window pages as global ones.
    const int64_t retained = sizer.isSlotPool(pool) ? share(kMaxRetainedTokens) : kMaxRetainedTokens / pageSize;
    const int64_t useful = int64_t{sizer.batch} * sizer.perSequence(pool) + (reuse ? retained : 0);
    const int forGuesses = sizer.isSlotPool(pool) ? guessSlotsBeside(least, tokens) : 0;
    return forGuesses + static_cast<int>(std::min<int64_t>({share(tokens), useful, kMaxPages}));
  }

  // Grows all pools together, into the memory that is left.
  MemoryPlan withSpareMemory(const MemoryPlan& least) const {
    MemoryPlan plan = least;
    const auto forEachPool = [&](int64_t tokens, const auto& visit) {
      for (int pool = 0; pool < plan.poolCount(); ++pool) {
        visit(plan, pool, least.blocks(pool), wantedBlocks(model.program, least, pool, tokens));
      }
      for (int pool = 0; pool < plan.draft.poolCount(); ++pool) {
        visit(plan.draft, pool, least.draft.blocks(pool), wantedBlocks(draft.program, least.draft, pool, tokens));
      }
    };
    const auto growTo = [&](int64_t tokens) {
      forEachPool(tokens, [](StatePlan& state, int pool, int fewest, int wanted) {
        state.blocks(pool) = std::max(fewest, wanted);
      });
      plan.guesses.slots = guessSlotsBeside(least, tokens);
      plan.draft.guesses.slots = guessSlotsBeside(least.draft, tokens);
      return plan.fits();
    };
    int64_t most = int64_t{kMaxContext} * kMaxBatch;
    if ((reuse || backend.commitsPools()) && config.memoryBytes == 0) {
      most = lastThatHolds(0, most, [&](int64_t tokens) {
        uint64_t retained = 0;
        forEachPool(tokens,
                    [&](StatePlan& state, int pool, int, int wanted) { retained += state.bytesOf(pool, wanted); });
        return retained <= retention;
      });
      // Full attention has pages for a whole context, but only a request that long is to use them all.
      forEachPool(most, [&](StatePlan& state, int pool, int, int wanted) {
        const Program& program = &state == &plan ? model.program : draft.program;
        if (pool < program.recurrentPool() && program.pageGroups[pool].window == 0) state.pools[pool].keep = wanted;
      });
    }
    growTo(lastThatHolds(0, most, growTo));
    return plan;
  }

  // The longest context from `least` to `most` that fits, or else the plan for `least`.
  MemoryPlan longestContext(StepSize step, int least, int most) const {
    // A back end's scratch may grow with the context, so this searches rather than divides.
    const auto planOf = [&](int64_t pages) {
      return planFor(step, std::clamp(static_cast<int>(pages) * pageSize, least, most));
    };
    if (MemoryPlan whole = planFor(step, most); whole.fits()) return whole;
    return planOf(
        lastThatHolds(least / pageSize, ceilDiv(most, pageSize), [&](int64_t pages) { return planOf(pages).fits(); }));
  }

  StepSize halved(StepSize step) const {
    if (config.prefillChunk == 0) step.chunk = std::max(step.chunk / 2, std::min(step.chunk, kLeastChunk));
    if (config.maxBatch == 0) step.batch = std::max(step.batch / 2, 1);
    return step;
  }

  // More rows of logits come last. Only a drafter that was asked for may cost some of the context.
  MemoryPlan withSpareOutputs(StepSize step, int least, int most) const {
    MemoryPlan base = longestContext(step, least, most);
    if (!base.fits()) return base;
    const uint64_t affordable = (base.limit - base.total() + base.poolBytes()) / kShareForOutputs;
    const int perSequence = drafts ? 1 + std::max(draft.tokens, 1) : 1;
    const int leastOutputs = step.outputs;
    step.outputs = std::clamp(step.batch * perSequence, kUsefulOutputs, kMaxOutputs);
    for (; step.outputs > leastOutputs; step.outputs /= 2) {
      MemoryPlan wider = planFor(step, base.limits.context);
      if (wider.total() > base.total() + affordable) continue;
      if (leastGuesses() > 0) wider = longestContext(step, least, most);
      if (wider.fits()) return wider;
    }
    return base;
  }

  MemoryPlan plan() const {
    StepSize step = wantedStep();
    const int most = modestContext(step, wantedContext(step));
    const auto atMost = [&](int context) { return config.context > 0 ? most : std::min(most, context); };
    StepSize smallest = step;
    while (smallest != halved(smallest)) smallest = halved(smallest);
    // Smaller steps are slower, which the last eighth of the context is not worth.
    const int least = atMost(kLeastContext);
    const int reachable = longestContext(smallest, least, most).limits.context;
    const int enough = reachable == most ? most : reachable - reachable / 8;
    while (step != smallest && !planFor(step, std::clamp(enough, least, atMost(kUsefulContext))).fits()) {
      step = halved(step);
    }
    return withSpareMemory(withSpareOutputs(step, least, most));
  }
};

}  // namespace

MemoryPlan planMemory(const Model& model, const Backend& backend, const RuntimeConfig& config, Outputs outputs,
                      const MemoryState& memory, const DraftSpec& draft, const EncoderMemory& encoders) {
  checkSizes(config, model.facts);
  return Planner{model, backend, config, outputs, memory, draft, encoders}.plan();
}

}  // namespace reprise
