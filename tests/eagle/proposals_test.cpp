// Equal answers would hide a miswired drafter, so these tests look at the guesses themselves.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "api/opened_model.h"
#include "api/speculation_letters.h"
#include "backends/cpu/cpu_backend.h"
#include "base/files.h"
#include "engine/engine.h"
#include "support/cache_home.h"
#include "support/temp_dir.h"
#include "support/tiny_families.h"

namespace reprise::testing {
namespace {

using Tokens = std::vector<int32_t>;
// Each guess's token, and the bits of its probability, which any stale state would change.
using Proposals = std::vector<std::pair<int32_t, uint32_t>>;

constexpr int kPage = 4;
constexpr int kDraftTokens = 4;

std::string fixture(const std::string& name) { return REPRISE_FIXTURES "/" + name; }

class RecordingDrafter : public Drafter {
 public:
  RecordingDrafter(std::unique_ptr<Drafter> inner, Proposals& proposals)
      : inner_(std::move(inner)), proposals_(proposals) {}

  std::optional<Head> head() const override { return inner_->head(); }
  std::unique_ptr<DraftState> makeState(const CacheRequest& request) const override {
    return inner_->makeState(request);
  }
  void catchUp(std::span<Sequence* const> sequences) override { inner_->catchUp(sequences); }
  void observe(std::span<const Grant> batch, const Executable& target, bool guessesNext) override {
    inner_->observe(batch, target, guessesNext);
  }
  // Records the request whose seed is 0.
  void guess(std::span<Sequence* const> sequences, std::span<std::optional<Guess>> guesses) override {
    inner_->guess(sequences, guesses);
    for (size_t i = 0; i < sequences.size(); ++i) {
      if (!guesses[i] || sequences[i]->sampling().seed != 0) continue;
      proposals_.emplace_back(guesses[i]->token, std::bit_cast<uint32_t>(guesses[i]->confidence));
    }
  }

 private:
  std::unique_ptr<Drafter> inner_;
  Proposals& proposals_;
};

struct Answer {
  Tokens tokens;
  Proposals proposals;
  Channel::Ending ending;
};

class Rig {
 public:
  explicit Rig(const RuntimeConfig& config) {
    const OpenedModel model = openModel(config);
    const auto backend = makeCpuBackend({.threads = 1});
    const MemoryPlan plan = planMemory(model, *backend, config);
    std::unique_ptr<DiskStore> disk;
    if (!config.cacheDir.empty()) disk = std::make_unique<DiskStore>(DiskStoreOptions{config.cacheDir, 1 << 28});
    auto drafter =
        std::make_unique<RecordingDrafter>(loadDrafter(model, *backend, config, plan, disk.get()), proposals_);
    engine_ = std::make_unique<Engine>(bindModel(model, *backend, plan), model.program, plan, config.blockReuseConfig,
                                       std::move(disk), std::move(drafter));
  }

  // The answer to the last job.
  Answer run(const std::vector<Job>& jobs) {
    Arrivals arrivals;
    std::vector<std::shared_ptr<Channel>> channels;
    for (const Job& job : jobs) channels.push_back(engine_->add(arrivals, job));
    engine_->submit(arrivals);
    for (const auto& channel : channels) EXPECT_EQ(channel->waitForEnd().ending.reason, FinishReason::kLength);
    const Channel::Status status = channels.back()->status();
    const std::span<const int32_t> tokens = channels.back()->tokens({}, status.written);
    return {{tokens.begin(), tokens.end()}, std::exchange(proposals_, {}), status.ending};
  }

 private:
  Proposals proposals_;
  std::unique_ptr<Engine> engine_;
};

RuntimeConfig configFor(std::string target, std::string draft) {
  return {.model = std::move(target),
          .weights = WeightPrecision::kStored,
          .kv = KvPrecision::kF32,
          .context = 256,
          .maxBatch = 3,
          .prefillChunk = 64,
          .pageSize = kPage,
          .draft = std::move(draft),
          .draftTokens = kDraftTokens};
}

Tokens someTokens(int count, int seed) {
  Tokens tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = 3 + static_cast<int32_t>(250 * uniformRandom(seed, 0, i));
  return tokens;
}

Tokens joined(Tokens left, size_t length, const Tokens& right) {
  left.resize(length);
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

class SelfDraft : public ::testing::TestWithParam<std::string> {};

TEST_P(SelfDraft, IsAlwaysAccepted) {
  const std::string model = fixture("models/" + GetParam());
  Rig rig(configFor(model, model));
  const std::vector<SamplingParams> settings = {
      {.temperature = 0},
      {.temperature = 1, .seed = 5, .choice = 2},
      {.repetitionPenalty = 1.5F, .frequencyPenalty = 1, .temperature = 2, .topK = 20, .topP = 0.9F, .seed = 6}};
  std::vector<Job> jobs;
  for (const SamplingParams& sampling : settings) {
    // The first token, and then six steps of four guesses and a token.
    jobs.push_back(
        {.prompt = someTokens(9 + 7 * static_cast<int>(jobs.size()), 1), .sampling = sampling, .maxTokens = 31});
    EXPECT_THAT(rig.run(jobs).ending.speculation, ::testing::FieldsAre(6, 24, 24)) << "in a batch of " << jobs.size();
  }
}

INSTANTIATE_TEST_SUITE_P(Families, SelfDraft, ::testing::ValuesIn(tinyFamilies()),
                         [](const auto& family) { return family.param; });

nlohmann::json expectedOf(const std::string& head) {
  return nlohmann::json::parse(readFile(fixture("heads/" + head + "/expected.json"), 1 << 20));
}

RuntimeConfig configOfHead(const std::string& head) {
  return configFor(fixture(expectedOf(head)["target"]), head.starts_with("mtp") ? "mtp" : fixture("heads/" + head));
}

std::vector<std::string> tinyHeads() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("heads"))) {
    if (exists(entry.path() / "expected.json")) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

class HeadProposals : public ::testing::TestWithParam<std::string> {};

TEST_P(HeadProposals, AreThoseOfTheReferenceAtAnyChunkSize) {
  const nlohmann::json expected = expectedOf(GetParam());
  for (const int chunk : {1, 5, 256}) {
    RuntimeConfig config = configOfHead(GetParam());
    config.prefillChunk = chunk;
    const Answer answer =
        Rig(config).run({{.prompt = expected["prompt"], .sampling = {.temperature = 0}, .maxTokens = 8}});
    EXPECT_EQ(answer.tokens.front(), expected["sampled"]);
    ASSERT_GE(answer.proposals.size(), kDraftTokens);
    for (size_t i = 0; const int32_t token : expected["chain"]) EXPECT_EQ(answer.proposals[i++].first, token) << chunk;
  }
}

INSTANTIATE_TEST_SUITE_P(Heads, HeadProposals, ::testing::ValuesIn(tinyHeads()),
                         [](const auto& head) { return head.param; });

// A head, or a family that drafts for Llama.
class Drafts : public ::testing::TestWithParam<std::string> {
 protected:
  static bool isHead() { return exists(std::filesystem::path(fixture("heads/" + GetParam()))); }
  static RuntimeConfig makeConfig() {
    RuntimeConfig config =
        isHead() ? configOfHead(GetParam()) : configFor(fixture("models/llama"), fixture("models/" + GetParam()));
    config.blockReuseConfig.enableReuse = false;
    return config;
  }

  Job narrowJob(Tokens prompt, int64_t maxTokens = 14, uint64_t seed = 0) const {
    Job job{.prompt = std::move(prompt), .sampling = {.temperature = 4, .seed = seed}, .maxTokens = maxTokens};
    for (const int32_t token : favoured) job.sampling.logitBias.emplace_back(token, 100);
    return job;
  }

  // Returns the tokens that were reused.
  int expectAsCold(Rig& rig, const Job& job) {
    const Answer expected = cold.run({job});
    const Answer answer = rig.run({job});
    EXPECT_GT(expected.proposals.size(), 8);
    EXPECT_EQ(answer.tokens, expected.tokens);
    EXPECT_EQ(answer.proposals, expected.proposals)
        << "after reusing " << answer.ending.cache.reusedTokens << " tokens";
    return answer.ending.cache.reusedTokens;
  }

  // Each prompt goes on from the first, its answer, or a part of either. A system prompt ends at two of those places.
  void expectHitsAsCold(const auto& rigOfNextRequest) {
    const Tokens first = someTokens(38, 1);
    Job opening = narrowJob(first);
    opening.cache.systemEnd = 4 * kPage;
    opening.cache.lastMessageEnd = 6 * kPage + 1;
    const Tokens turn = joined(first, first.size(), rigOfNextRequest().run({opening}).tokens);
    int seed = 1;
    for (const int common : {4 * kPage, 6 * kPage + 1, 38, 52}) {
      const int reused = expectAsCold(rigOfNextRequest(), narrowJob(joined(turn, common, someTokens(6, ++seed))));
      EXPECT_GE(reused, common - 2 * kPage) << common;
    }
    EXPECT_GE(expectAsCold(rigOfNextRequest(), narrowJob(first)), 38 - 2 * kPage);
    // The next page is the first one's but for its first token, on which the slot before it depends.
    Tokens changed = first;
    ++changed[4 * kPage];
    EXPECT_GE(expectAsCold(rigOfNextRequest(), narrowJob(changed)), 2 * kPage);
    changed.resize(30);
    expectAsCold(rigOfNextRequest(), narrowJob(changed));
  }

  RuntimeConfig config = makeConfig();
  const std::array<int32_t, 3> favoured = favouredTokens(config);
  Rig cold{config};
};

TEST_P(Drafts, AfterAHitInMemoryEqualColdOnes) {
  config.blockReuseConfig = {};
  Rig rig(config);
  expectHitsAsCold([&]() -> Rig& { return rig; });
}

TEST_P(Drafts, AfterAHitOnDiskEqualColdOnes) {
  const TempDir folder;
  config.blockReuseConfig = {};
  config.cacheDir = folder.path().string();
  std::optional<Rig> rig;
  expectHitsAsCold([&]() -> Rig& { return rig.emplace(config); });
}

TEST_P(Drafts, AfterARequestWithoutSpeculationOrASavedPromptEqualColdOnes) {
  config.blockReuseConfig = {};
  Rig rig(config);
  Job plain = narrowJob(someTokens(30, 1));
  plain.speculates = false;
  EXPECT_THAT(rig.run({plain}).proposals, ::testing::IsEmpty());
  expectAsCold(rig, narrowJob(someTokens(33, 1)));
  for (const int length : {5 * kPage, 5 * kPage + 2}) {
    rig.run({{.prompt = someTokens(length, length), .saveAs = std::to_string(length)}});
    EXPECT_GE(expectAsCold(rig, narrowJob(someTokens(33, length))), 4 * kPage);
  }
}

// What a rejected draft wrote must leave no trace: a later draft is the first one of a request with that prompt.
TEST_P(Drafts, LaterInAnAnswerEqualThoseAfterAPrefill) {
  const Tokens prompt = someTokens(11, 1);
  const Answer whole = cold.run({narrowJob(prompt, 60)});
  size_t generated = 1;
  int accepted = 0;
  for (auto draft = whole.proposals.begin(); generated < 50; draft += kDraftTokens) {
    const Tokens before(whole.tokens.begin(), whole.tokens.begin() + generated - 1);
    const Answer fresh = cold.run({narrowJob(joined(prompt, prompt.size(), before), 2 + kDraftTokens)});
    ASSERT_TRUE(std::equal(draft, draft + kDraftTokens, fresh.proposals.begin())) << generated;
    int held = 0;
    while (held < kDraftTokens && draft[held].first == whole.tokens[generated + held]) ++held;
    generated += held + 1;
    accepted += held;
  }
  EXPECT_GT(accepted, 3);
  EXPECT_LT(whole.ending.speculation.accepted, whole.ending.speculation.drafted);
}

TEST_P(Drafts, InABatchEqualThoseAlone) {
  const Job job = narrowJob(someTokens(13, 1), 30);
  const Proposals alone = cold.run({job}).proposals;
  Job plain = narrowJob(someTokens(5, 2), 20, 1);
  plain.speculates = false;
  EXPECT_EQ(cold.run({plain, narrowJob(someTokens(22, 3), 12, 2), job}).proposals, alone);
}

std::vector<std::string> drafters() {
  std::vector<std::string> names = tinyHeads();
  names.insert(names.end(), {"qwen2", "gemma3", "qwen3_5", "mamba2"});
  return names;
}

INSTANTIATE_TEST_SUITE_P(Drafters, Drafts, ::testing::ValuesIn(drafters()),
                         [](const auto& name) { return name.param; });

}  // namespace
}  // namespace reprise::testing
