#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/numbers.h"
#include "engine/engine.h"
#include "engine/scripted_drafter.h"
#include "engine/speculation/drafters.h"
#include "formats/checkpoint.h"
#include "models/model.h"
#include "program/passes.h"
#include "support/tiny_families.h"

namespace reprise {
namespace {

// Attention merges its partial sums at multiples of this position.
constexpr int kSplit = 256;
constexpr int kLogprobs = 8;

// Each token of an answer, followed by the ids and bits of its log-probabilities.
using Bits = std::vector<uint32_t>;

struct Layout {
  KvPrecision kv;
  int threads;
  int chunk;
  int pageSize;
  int batch;
  int pages;
  bool reuse = false;
  DraftSpec draft;
  testing::ScriptedDrafter::Script script;  // takes the place of n-grams
};

struct Counts {
  int64_t preemptions = 0;
  int64_t drafted = 0;
  int64_t accepted = 0;
};

int lengthOf(const Job& job) { return static_cast<int>(job.prompt.size() + job.maxTokens); }

int contextFor(const std::vector<Job>& jobs) { return lengthOf(std::ranges::max(jobs, {}, lengthOf)); }

Bits bitsOf(const Channel& channel) {
  const Channel::Status status = channel.waitForEnd();
  RC_ASSERT(status.ending.reason == FinishReason::kLength);
  Bits bits;
  for (size_t i = 0; i < status.written.tokens; ++i) {
    bits.push_back(channel.tokens({}, status.written)[i]);
    for (const auto [id, logprob] : channel.score(i).likeliest) {
      bits.insert(bits.end(), {static_cast<uint32_t>(id), std::bit_cast<uint32_t>(logprob)});
    }
  }
  return bits;
}

std::unique_ptr<Drafter> drafterFor(const Model& model, const Layout& layout, const Backend& backend,
                                    const MemoryPlan& plan) {
  if (layout.draft.kind == DraftSpec::Kind::kNone) return nullptr;
  if (layout.script) return std::make_unique<testing::ScriptedDrafter>(layout.script);
  if (layout.draft.kind == DraftSpec::Kind::kNgram) return makeNgramDrafter();
  const Program& program = layout.draft.program;
  return makeModelDrafter({backend.bind(program, plan.draft.limits), program, {}, model.facts.vocabularySize},
                          plan.draft, {.enableReuse = layout.reuse}, nullptr);
}

std::vector<Bits> run(const Model& model, const std::vector<Job>& jobs, const Layout& layout, Counts& counts) {
  const RuntimeConfig config{.kv = layout.kv,
                             .context = contextFor(jobs),
                             .maxBatch = layout.batch,
                             .prefillChunk = layout.chunk,
                             .pageSize = layout.pageSize,
                             .cachePages = std::max(layout.pages, ceilDiv(contextFor(jobs), layout.pageSize)),
                             .blockReuseConfig = {.enableReuse = layout.reuse}};
  const auto backend = makeCpuBackend({.threads = layout.threads});
  const MemoryPlan plan =
      planMemory(model, *backend, config, Outputs::kLastToken, {.available = uint64_t{1} << 28}, layout.draft);
  Engine engine(backend->bind(model.program, plan.limits), model.program, plan, config.blockReuseConfig, nullptr,
                drafterFor(model, layout, *backend, plan));
  Arrivals arrivals;
  std::vector<std::shared_ptr<Channel>> channels;
  for (const Job& job : jobs) channels.push_back(engine.add(arrivals, job));
  engine.submit(arrivals);
  std::vector<Bits> answers;
  for (const auto& channel : channels) answers.push_back(bitsOf(*channel));
  const LLMGenerationMetrics metrics = engine.metrics().generation;
  counts.preemptions += metrics.preemptions;
  counts.drafted += metrics.draftedTokens;
  counts.accepted += metrics.acceptedTokens;
  return answers;
}

// RapidCheck would otherwise keep its first cases near `low`.
int anyOf(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

Job anyJob(int promptLength) {
  Job job{.sampling = {.repetitionPenalty = *rc::gen::element(1.0F, 1.2F),
                       .temperature = *rc::gen::element(0.0F, 1.0F),
                       .topK = *rc::gen::element(0, 20),
                       .topP = *rc::gen::element(1.0F, 0.9F),
                       .seed = *rc::gen::arbitrary<uint64_t>(),
                       .numLogprobs = kLogprobs},
          .maxTokens = anyOf(12, 48),
          .speculates = anyOf(0, 4) > 0};
  for (int i = 0; i < promptLength; ++i) {
    job.prompt.push_back(static_cast<int32_t>(300 * uniformRandom(job.sampling.seed, 1, i)));
  }
  return job;
}

// One prompt crosses the split, and one answer does.
std::vector<Job> anyJobs() {
  std::vector<Job> jobs = {anyJob(kSplit + anyOf(1, 40)), anyJob(kSplit - anyOf(1, 10))};
  for (int mates = anyOf(0, 3); mates > 0; --mates) jobs.push_back(anyJob(anyOf(1, 70)));
  // And one leaves the first prompt somewhere, so that the cache has a part in it.
  Job fork = anyJob(anyOf(1, 20));
  fork.prompt.insert(fork.prompt.begin(), jobs[0].prompt.begin(), jobs[0].prompt.begin() + anyOf(1, 100));
  jobs.push_back(fork);
  std::rotate(jobs.begin(), jobs.begin() + anyOf(0, static_cast<int>(jobs.size()) - 1), jobs.end());
  return jobs;
}

Layout anyLayout(const std::vector<Job>& jobs, KvPrecision kv) {
  const int pageSize = 1 << anyOf(2, 8);
  // A tight pool just admits the first two jobs, and runs out as they grow.
  const int tight = ceilDiv<int>(jobs[0].prompt.size(), pageSize) + ceilDiv<int>(jobs[1].prompt.size(), pageSize) + 2;
  const int roomy = ceilDiv(contextFor(jobs), pageSize) * static_cast<int>(jobs.size());
  const int chunk = *rc::gen::element(1, 2, 3, 7, 16, 33, 100, 255, 257, 512);
  return {kv, anyOf(1, 4), chunk, pageSize, anyOf(2, 5), *rc::gen::element(tight, tight, roomy), anyOf(0, 2) > 0};
}

// Knows the answers, and errs at a fifth of the places. The jobs' seeds tell them apart.
testing::ScriptedDrafter::Script mostlyRight(const std::vector<Job>& jobs, const std::vector<Bits>& answers) {
  return [&](const Sequence& sequence) -> std::optional<Guess> {
    const uint64_t seed = sequence.sampling().seed;
    const Bits& answer =
        answers[std::ranges::find(jobs, seed, [](const Job& job) { return job.sampling.seed; }) - jobs.begin()];
    const size_t place = sequence.generated() + sequence.guesses().size();
    const size_t index = place * (1 + 2 * kLogprobs);
    if (index >= answer.size()) return std::nullopt;
    return Guess{static_cast<int32_t>(answer[index] ^ (uniformRandom(seed, 2, place) < 0.2 ? 1 : 0)), 0.8F};
  };
}

class SameBits : public ::testing::TestWithParam<std::string> {};

TEST_P(SameBits, HoweverATokenWasComputed) {
  // Set RC_PARAMS to try other seeds, or more cases.
  setenv("RC_PARAMS", "seed=1 max_success=12", /*replace=*/0);
  const Checkpoint checkpoint = openCheckpoint(std::string(REPRISE_FIXTURES "/models/") + GetParam());
  Counts counts;
  int trial = 0;
  EXPECT_TRUE(rc::check([&] {
    Model model = buildModel(checkpoint, static_cast<Precision>(anyOf(0, 2)));
    if (const int window = *rc::gen::element(0, 0, 7, 150); window > 0) {
      imposeWindow(model.program, {window, *rc::gen::element(0, 5)});
    }
    const auto kv = static_cast<KvPrecision>(anyOf(0, 2));
    const std::vector<Job> jobs = anyJobs();
    const Layout alone{.kv = kv, .threads = 1, .chunk = 512, .pageSize = 32, .batch = 1, .pages = 0};
    const std::vector<Bits> expected = run(model, jobs, alone, counts);
    Layout mixed = anyLayout(jobs, kv);
    const int drafter = trial++ % 4;
    if (drafter > 0) mixed.draft = {DraftSpec::Kind::kNgram, *rc::gen::element(0, 1, 4, 11)};
    if (drafter == 2) mixed.script = mostlyRight(jobs, expected);
    if (drafter == 3) {
      mixed.draft.kind = DraftSpec::Kind::kModel;
      mixed.draft.program = buildModel(checkpoint, Precision::kQ4).program;
    }
    RC_ASSERT(run(model, jobs, mixed, counts) == expected);
  }));
  EXPECT_GT(counts.accepted, 50);
  EXPECT_GT(counts.drafted, counts.accepted + 50);
  // A recurrent slot never grows.
  EXPECT_TRUE(counts.preemptions > 0 || buildModel(checkpoint, Precision::kStored).program.pageGroups.empty());
}

INSTANTIATE_TEST_SUITE_P(Families, SameBits, ::testing::ValuesIn(testing::tinyFamilies()),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace reprise
