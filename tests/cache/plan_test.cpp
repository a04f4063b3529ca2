#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "cache/retention.h"
#include "cache/reuse_config.h"
#include "cache/reuse_plan.h"
#include "support/expect_error.h"

namespace reprise {
namespace {

using testing::failsWith;
using ::testing::FieldsAre;
using Ints = std::vector<int>;
using Pages = std::vector<PageId>;
using enum ReusePlanKind;

constexpr int kPage = 4;
constexpr WindowGroup kGlobal{};
constexpr WindowGroup kWindow{.window = 8};
constexpr WindowGroup kWindowWithSink{.window = 8, .sinkPages = 1};

std::vector<int32_t> tokens(int count) {
  std::vector<int32_t> result(count);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

HashChain chainOf(std::span<const int32_t> sequence) {
  HashChain chain(rootHash("model", "salt"), kPage, 0);
  chain.extend(sequence);
  return chain;
}

Pages pages(std::initializer_list<int> ids) {
  Pages result;
  for (const int id : ids) result.push_back(PageId{id});
  return result;
}

TEST(BlockHash, IsSha256OfTheStoredForm) {
  // From Python's hashlib. Keys on disk depend on these.
  const HashChain chain = chainOf(tokens(4));
  EXPECT_EQ(toHex(chain.parentOf(0)), "4669dfa2a7d6b812fb75efb5b7efe67b0061d881214401d05af53728a696c57e");
  EXPECT_EQ(toHex(chain.pages()[0]), "eea8367f1ffe6f7021c5ff6f50784e395e1fe24a38da23817f50758c6284d331");
  EXPECT_EQ(blockHashFromHex(toHex(chain.pages()[0])), chain.pages()[0]);
  EXPECT_FALSE(blockHashFromHex("abc"));
  EXPECT_FALSE(blockHashFromHex(std::string(kBlockHashDigits, 'g')));
}

TEST(BlockHash, DiffersWithTheRootAndEveryEarlierToken) {
  std::set<BlockHash> seen = {rootHash("ab", ""), rootHash("a", "b"), rootHash("", "ab")};
  for (int changed = 0; changed < 10; ++changed) {
    std::vector<int32_t> sequence = tokens(10);
    sequence[changed] = 99;
    seen.insert(chainOf(sequence).digest(sequence));
  }
  for (int tag = 0; tag < 2; ++tag) seen.insert(derivedHash(rootHash("ab", ""), tag));
  EXPECT_EQ(seen.size(), 15U);
}

TEST(BlockHash, DigestsDoNotDependOnHowTheChainGrew) {
  const std::vector<int32_t> all = tokens(13);
  const HashChain whole = chainOf(all);
  HashChain grown = chainOf({});
  std::set<BlockHash> seen;
  for (int length = 0; length <= 13; ++length) {
    grown.extend(tokens(length));
    EXPECT_EQ(grown.digest(tokens(length)), whole.digest(tokens(length)));
    seen.insert(grown.digest(tokens(length)));
  }
  EXPECT_EQ(seen.size(), 14U);
  EXPECT_EQ(whole.digest(tokens(8)), whole.pages()[1]);
}

TEST(HashTable, AgreesWithAMapWhenKeysCrowd) {
  std::mt19937 random(1);
  HashTable<int> table;
  std::map<BlockHash, int> expected;
  for (int step = 0; step < 20000; ++step) {
    const BlockHash key{{random() % 16, random() % 8}};
    const int* found = table.find(key);
    ASSERT_EQ(found != nullptr ? *found : -1, expected.contains(key) ? expected[key] : -1);
    if (random() % 2 == 0) {
      ASSERT_EQ(table.insert(key, step).second, expected.emplace(key, step).second);
    } else {
      ASSERT_EQ(table.erase(key), expected.erase(key) == 1);
    }
    ASSERT_EQ(table.size(), expected.size());
  }
}

// What is cached of the sequence 0, 1, 2, ... Page p of group g has the id 100g + p, and a partial page 100g + 99.
struct Cached : LowerTier {
  explicit Cached(std::vector<WindowGroup> groups = {kGlobal}) : index(std::move(groups), this) {}

  Cached& publish(int group, const Ints& numbers) {
    for (const int page : numbers) index.insert(group, chain.pages()[page], PageId{100 * group + page});
    return *this;
  }
  Cached& snapshot(int length, bool withPartialPage = true) {
    const BlockHash digest = chain.digest(tokens(length));
    records.insert({{length, digest}, SnapshotId{length}}, chain.parentOf((length - 1) / kPage));
    for (int group = 0; withPartialPage && length % kPage != 0 && group < std::ssize(index.groups()); ++group) {
      index.insert(group, digest, PageId{100 * group + 99});
    }
    return *this;
  }

  // A draft record of that many pages. Draft page p has the id 500 + p.
  Cached& draft(int count) {
    for (int page = 0; page < count; ++page) {
      draftIndex.insert(chain.pages()[page]);
      if (page > 0) records.insertDraftPage(chain.pages()[page], PageId{500 + page - 1});
    }
    return *this;
  }

  ReusePlan spec(int count, LookupPolicy policy = LookupPolicy::kUseCache) const {
    return makeSpecReusePlan(chain.pages().first(count / kPage), count, kPage, index, draftIndex, records, policy);
  }
  ReusePlan vanilla(int count, LookupPolicy policy = LookupPolicy::kUseCache) const {
    return makeVanillaReusePlan(chain.pages().first(count / kPage), count, kPage, index, policy);
  }
  ReusePlan hybrid(int count, LookupPolicy policy = LookupPolicy::kUseCache) const {
    return makeHybridReusePlan(records.candidatesFor(tokens(count), chain), chain.pages().first(count / kPage), count,
                               kPage, !index.groups().empty(), records, policy);
  }

  bool holdsPage(int, const BlockHash& hash) const override { return diskPages.contains(hash); }
  bool holdsSnapshot(const BlockHash& digest) const override { return diskSnapshots.contains(digest); }
  bool mayHoldSnapshotAfter(const BlockHash&) const override { return !diskSnapshots.empty(); }
  bool holdsDraftPage(const BlockHash& hash) const override { return diskDraftPages.contains(hash); }
  bool holdsDraftCheckpoint(const BlockHash&) const override { return false; }

  HashChain chain = chainOf(tokens(64));
  BlockIndex index;
  CacheRecordStore records{index};
  DraftPathIndex draftIndex{this};
  std::set<BlockHash> diskPages;
  std::set<BlockHash> diskDraftPages;
  std::set<BlockHash> diskSnapshots;
};

// Matched, reuse, kind and demand, as in the columns of a table.
auto row(const ReusePlan& plan) {
  return std::tuple(plan.matchedTokenLength, plan.reuseTokenLength, plan.kind, plan.demand.basePages);
}
auto row(int matched, int reuse, ReusePlanKind kind, const Ints& demand) {
  return std::tuple(matched, reuse, kind, demand);
}

TEST(VanillaPlan, BindsTheMatchingPages) {
  Cached cached;
  const ReusePlan plan = cached.publish(0, {0, 1}).vanilla(10);
  EXPECT_EQ(row(plan), row(8, 8, kStandard, {1}));
  EXPECT_EQ(plan.mode, ReusePlanMode::kVanilla);
  EXPECT_EQ(plan.basePageBindings, PageBindings{pages({0, 1})});
  EXPECT_EQ(plan.matchedBlockHashes, (std::vector{cached.chain.pages()[0], cached.chain.pages()[1]}));
}

TEST(VanillaPlan, RewindsOnePageWhenTheWholeInputMatches) {
  const ReusePlan plan = Cached().publish(0, {0, 1}).vanilla(8);
  EXPECT_EQ(row(plan), row(8, 4, kFullInputRewind, {1}));
  EXPECT_EQ(plan.basePageBindings, PageBindings{pages({0})});
  EXPECT_EQ(row(Cached().publish(0, {0}).vanilla(4)), row(4, 0, kFullInputRewind, {1}));
}

TEST(VanillaPlan, StopsAtAGap) {
  EXPECT_EQ(row(Cached().publish(0, {0, 2}).vanilla(14)), row(4, 4, kStandard, {3}));
  EXPECT_EQ(row(Cached().publish(0, {1, 2}).vanilla(14)), row(0, 0, kNoReusablePrefix, {4}));
}

TEST(Plans, AskNothingForAnEmptyInputAndEverythingOnABypass) {
  Cached cached;
  cached.publish(0, {0, 1}).snapshot(8);
  EXPECT_EQ(row(cached.vanilla(0)), row(0, 0, kStandard, {0}));
  EXPECT_EQ(row(cached.hybrid(0)), row(0, 0, kStandard, {0}));
  EXPECT_EQ(row(cached.vanilla(10, LookupPolicy::kBypass)), row(0, 0, kNoReusablePrefix, {3}));
  EXPECT_EQ(row(cached.hybrid(10, LookupPolicy::kBypass)), row(0, 0, kNoReusablePrefix, {3}));
}

TEST(SpecPlan, ReplaysTheLastPageOfTheRecord) {
  Cached cached;
  const ReusePlan plan = cached.publish(0, {0, 1, 2}).draft(2).spec(14);
  EXPECT_EQ(row(plan), row(8, 4, kStandard, {3}));
  EXPECT_EQ(plan.demand.draftPages, 3);
  EXPECT_EQ(plan.mode, ReusePlanMode::kSpec);
  EXPECT_EQ(plan.basePageBindings, PageBindings{pages({0})});
  EXPECT_EQ(plan.draftPageBindings, pages({500}));
  EXPECT_EQ(plan.draftRecord.value().terminalHash, cached.chain.pages()[1]);
  EXPECT_EQ(plan.specReplayMode, SpecReplayMode::kFullPage);
  EXPECT_EQ(plan.specReplayDependency, (SpecReplayDependency{cached.chain.pages()[1], 2}));
  EXPECT_EQ(row(cached.spec(8)), row(8, 4, kFullInputRewind, {1}));
}

TEST(SpecPlan, BasePagesAloneOrOnePageOrABypassReuseNothing) {
  const auto expectCold = [](const ReusePlan& plan, int matched) {
    EXPECT_EQ(row(plan), row(matched, 0, kNoReusablePrefix, {4}));
    EXPECT_EQ(plan.demand.draftPages, 4);
    EXPECT_EQ(plan.specReplayMode, SpecReplayMode::kNone);
    EXPECT_FALSE(plan.specReplayDependency || plan.draftRecord);
  };
  Cached cached;
  expectCold(cached.publish(0, {0, 1, 2}).spec(14), 0);
  expectCold(cached.draft(1).spec(14), 4);
  expectCold(cached.draft(3).spec(14, LookupPolicy::kBypass), 0);
  EXPECT_EQ(row(cached.spec(0)), row(0, 0, kStandard, {0}));
  EXPECT_EQ(cached.spec(0).demand.draftPages, 0);
}

TEST(SpecPlan, StaysInsideTheBaseMatchAndInsideOneRecord) {
  EXPECT_EQ(row(Cached().publish(0, {0, 1, 2}).draft(5).spec(22)), row(12, 8, kStandard, {4}));
  Cached broken;
  broken.publish(0, {0, 1, 2, 3, 4}).draft(5).draftIndex.erase(broken.chain.pages()[2]);
  EXPECT_EQ(row(broken.spec(22)), row(8, 4, kStandard, {5}));
}

TEST(SpecPlan, NeedsTheWindowWhereTheReplayStarts) {
  Cached cached({kGlobal, kWindow});
  cached.publish(0, {0, 1, 2, 3, 4}).publish(1, {0, 1, 3, 4}).draft(5);
  EXPECT_EQ(row(cached.spec(22)), row(12, 8, kStandard, {4, 4}));
  EXPECT_EQ(row(cached.publish(1, {2}).spec(22)), row(20, 16, kStandard, {2, 2}));
}

TEST(SpecPlan, AsksForTheDraftPagesThatAreOnDisk) {
  Cached cached;
  cached.publish(0, {0, 1, 2}).draft(2).diskDraftPages = {cached.chain.pages()[2]};
  const ReusePlan plan = cached.spec(14);
  EXPECT_EQ(plan.draftPageBindings, (Pages{PageId{500}, kPageOnDisk}));
  EXPECT_EQ(plan.demand.draftPages, 3);
}

TEST(VanillaPlan, BindsOnlyTheSinksAndTheWindow) {
  const ReusePlan plan =
      Cached({kGlobal, kWindowWithSink}).publish(0, {0, 1, 2, 3, 4}).publish(1, {0, 3, 4}).vanilla(22);
  EXPECT_EQ(row(plan), row(20, 20, kStandard, {1, 1}));
  EXPECT_EQ(plan.basePageBindings, (PageBindings{pages({0, 1, 2, 3, 4}), pages({100, -1, -1, 103, 104})}));
}

TEST(VanillaPlan, ChecksTheWindowAfterTheRewind) {
  Cached cached({kGlobal, kWindow});
  cached.publish(0, {0, 1, 2, 3, 4}).publish(1, {0, 3, 4});
  EXPECT_EQ(row(cached.vanilla(20)), row(20, 4, kFullInputRewind, {4, 4}));
  // A partial copy up to token 19 needs nothing before page 3, and one up to token 18 does.
  EXPECT_TRUE(bindPrefix(cached.chain.pages(), 19, kPage, cached.index));
  EXPECT_FALSE(bindPrefix(cached.chain.pages(), 18, kPage, cached.index));
}

TEST(VanillaPlan, CutsBackToTheLongestLengthWhoseVisibleTokensAreAllThere) {
  for (const WindowGroup& group : {kWindow, kWindowWithSink, WindowGroup{.window = 5}, WindowGroup{.window = 6}}) {
    for (int held = 1; held < 128; ++held) {
      Cached cached({group});
      int uncut = 0;
      int longest = 0;
      for (int length = kPage; length <= 28; length += kPage) {
        const auto has = [&](int token) { return (held >> (token / kPage) & 1) != 0; };
        if (has(length - 1)) cached.publish(0, {length / kPage - 1});
        if (has(length - 1)) uncut = length;
        const auto missed = [&](int token) {
          return (token > length - group.window || token < group.sinkPages * kPage) && !has(token);
        };
        if (std::ranges::none_of(tokens(length), missed)) longest = length;
      }
      const ReusePlan plan = cached.vanilla(30);
      ASSERT_EQ(plan.reuseTokenLength, longest) << held;
      ASSERT_EQ(plan.uncutTokenLength, uncut) << held;
    }
  }
}

TEST(HybridPlan, TakesTheLongestCheckpointShortOfTheEnd) {
  const ReusePlan plan = Cached().publish(0, {0, 1}).snapshot(6).snapshot(10).hybrid(10);
  EXPECT_EQ(row(plan), row(6, 6, kStandard, {2}));
  EXPECT_EQ(plan.mode, ReusePlanMode::kHybrid);
  EXPECT_TRUE(plan.hybridHasAttention);
  EXPECT_EQ(plan.hybridCheckpoint.value().exactLength, 6);
  EXPECT_EQ(plan.hybridRecord.value().recurrentSnapshot, SnapshotId{6});
  EXPECT_EQ(plan.recurrentSnapshotBinding, SnapshotId{6});
  EXPECT_EQ(plan.basePageBindings, PageBindings{pages({0})});
  EXPECT_EQ(plan.partialKvSnapshotBinding, pages({99}));
}

TEST(HybridPlan, SkipsACheckpointThatLacksAMember) {
  EXPECT_EQ(row(Cached().publish(0, {0}).snapshot(4).snapshot(6, false).hybrid(10)), row(4, 4, kStandard, {2}));
  EXPECT_EQ(row(Cached().publish(0, {0}).snapshot(4).snapshot(9).hybrid(10)), row(4, 4, kStandard, {2}));
  const ReusePlan noSnapshot = Cached().publish(0, {0, 1}).hybrid(10);
  EXPECT_EQ(row(noSnapshot), row(0, 0, kNoReusablePrefix, {3}));
  EXPECT_EQ(noSnapshot.uncutTokenLength, 8);
  Cached windowGone({kGlobal, kWindow});
  windowGone.publish(0, {0, 1, 2, 3}).publish(1, {0, 3}).snapshot(5).snapshot(17);
  EXPECT_EQ(row(windowGone.hybrid(20)), row(5, 5, kStandard, {4, 4}));
}

TEST(HybridPlan, NeedsNoPagesWithoutAttentionAndTakesCandidatesInAnyOrder) {
  Cached cached(std::vector<WindowGroup>{});
  cached.snapshot(3).snapshot(7).snapshot(5);
  std::vector<HybridCheckpointCandidate> candidates;
  for (const int length : {5, 9, 7, 0, 3}) candidates.push_back({length, cached.chain.digest(tokens(length))});
  const ReusePlan plan = makeHybridReusePlan(candidates, cached.chain.pages().first(2), 10, kPage, false,
                                             cached.records, LookupPolicy::kUseCache);
  EXPECT_EQ(row(plan), row(7, 7, kStandard, {}));
}

TEST(Plans, CountWhatIsOnDiskAsDemand) {
  Cached cached;
  cached.publish(0, {0}).diskPages = {cached.chain.pages()[1], cached.chain.digest(tokens(9))};
  cached.diskSnapshots = {cached.chain.digest(tokens(9))};
  EXPECT_EQ(row(cached.vanilla(10)), row(8, 8, kStandard, {2}));
  const ReusePlan plan = cached.hybrid(10);
  EXPECT_EQ(row(plan), row(9, 9, kStandard, {2}));
  EXPECT_EQ(plan.basePageBindings, (PageBindings{{PageId{0}, kPageOnDisk}}));
  EXPECT_EQ(plan.recurrentSnapshotBinding, kSnapshotOnDisk);
  EXPECT_EQ(plan.demand.recurrentSnapshots, 1);
  EXPECT_EQ(plan.demand.partialKvSnapshots, 1);
}

TEST(Indexes, KeepTheFirstPublisherUntilItIsErased) {
  Cached cached;
  cached.publish(0, {0}).snapshot(5).snapshot(8);
  EXPECT_EQ(cached.index.insert(0, cached.chain.pages()[0], PageId{7}), PageId{0});
  const HybridCheckpointCandidate five{5, cached.chain.digest(tokens(5))};
  EXPECT_EQ(cached.records.insert({five, SnapshotId{7}}, cached.chain.parentOf(1)), SnapshotId{5});
  cached.records.erase(cached.chain.pages()[1]);
  EXPECT_EQ(cached.records.candidatesFor(tokens(12), cached.chain), std::vector{five});
  cached.index.erase(0, cached.chain.pages()[0]);
  EXPECT_EQ(cached.hybrid(12).kind, kNoReusablePrefix);
}

Ints listOf(PageRange range) {
  Ints result;
  for (int page = range.begin; page < range.end; ++page) result.push_back(page);
  return result;
}

TEST(Retention, PagesGoStaleBehindTheWindow) {
  EXPECT_EQ(listOf(stalePages(kWindow, 14, kPage)), Ints{0});
  EXPECT_EQ(listOf(stalePages(kWindow, 15, kPage)), (Ints{0, 1}));
  EXPECT_EQ(listOf(stalePages(kWindow, 16, kPage)), (Ints{0, 1}));
  EXPECT_EQ(listOf(stalePages(kWindowWithSink, 16, kPage)), Ints{1});
  EXPECT_THAT(stalePages(kWindowWithSink, 2, kPage), FieldsAre(1, 1));
  EXPECT_THAT(stalePages(kGlobal, 1000, kPage), FieldsAre(0, 0));
}

TEST(Retention, ScratchIsWhatAChunkWritesAndLeavesStale) {
  EXPECT_EQ(listOf(scratchPages(kWindow, 0, 24, kPage)), (Ints{0, 1, 2, 3}));
  EXPECT_EQ(listOf(scratchPages(kWindowWithSink, 0, 24, kPage)), (Ints{1, 2, 3}));
  EXPECT_EQ(listOf(scratchPages(kWindow, 0, 24, kPage, 4)), (Ints{0, 1, 2}));
  EXPECT_EQ(listOf(scratchPages(kWindow, 5, 24, kPage)), (Ints{2, 3}));
  EXPECT_THAT(scratchPages(kWindow, 23, 24, kPage), FieldsAre(6, 6));
}

TEST(Retention, PagesNearTheEndpointComeLastInEviction) {
  const auto priorities = [](int rewind, const WindowGroup& group, int length) {
    Ints result;
    for (int page = 0; page < 6; ++page) {
      result.push_back(pagePriority({.swaEndpointRewindTokens = rewind}, group, page, length, kPage));
    }
    return result;
  };
  EXPECT_EQ(priorities(4, kWindow, 16), (Ints{70, 70, 70, 70, 0, 0}));
  EXPECT_EQ(priorities(4, kWindow, 17), (Ints{0, 70, 70, 70, 0, 0}));
  EXPECT_EQ(priorities(4, kWindow, 18), (Ints{0, 70, 70, 70, 70, 0}));
  EXPECT_EQ(priorities(4, kWindowWithSink, 22), (Ints{70, 0, 70, 70, 70, 70}));
  EXPECT_EQ(priorities(4, kGlobal, 18), Ints(6, 35));
  EXPECT_EQ(priorities(0, kWindow, 18), Ints(6, 35));
}

TEST(Retention, ForksWhereThePromptLeavesTheCachedPrefix) {
  const BlockReuseConfig branching{.enableBranchSnapshot = true, .snapshots = SnapshotMode::kManual};
  EXPECT_EQ(forkPoint(branching, {.length = 20, .matched = 14}, kPage), 12);
  EXPECT_FALSE(forkPoint(branching, {.length = 20, .matched = 3}, kPage));
  EXPECT_FALSE(forkPoint(branching, {.length = 20, .matched = 19}, kPage));
  EXPECT_FALSE(forkPoint(branching, {.length = 20, .matched = 14, .reused = 12}, kPage));
  EXPECT_FALSE(forkPoint({.snapshots = SnapshotMode::kManual}, {.length = 20, .matched = 14}, kPage));
  EXPECT_EQ(windowPoints(branching, {.length = 20, .matched = 14}, kPage), Ints{12});
  EXPECT_EQ(snapshotPoints(branching, {.length = 20, .matched = 14}, kPage), (Ints{12, 20}));
}

TEST(Retention, SnapshotsAtTheListedPoints) {
  BlockReuseConfig config{.snapshots = SnapshotMode::kManual, .snapshotFromStart = {128}, .snapshotFromEnd = {0, 32}};
  EXPECT_EQ(snapshotPoints(config, {.length = 300}, kPage), (Ints{128, 268, 300}));
  EXPECT_EQ(snapshotPoints(config, {.length = 300, .matched = 128, .reused = 128}, kPage), (Ints{268, 300}));
  EXPECT_EQ(snapshotPoints(config, {.length = 32}, kPage), Ints{32});
  config = {.snapshots = SnapshotMode::kManual, .snapshotInterval = 100};
  EXPECT_EQ(snapshotPoints(config, {.length = 250}, kPage), (Ints{100, 200}));
  config.policy = BlockReusePolicy::kPerConversation;
  EXPECT_EQ(snapshotPoints(config, {.length = 250}, kPage), Ints{250});
  EXPECT_EQ(effectivePolicy(config, false), BlockReusePolicy::kPerRequest);
  EXPECT_EQ(effectivePolicy(config, true), BlockReusePolicy::kPerConversation);
}

TEST(Retention, SnapshotsWhereLaterPromptsLeaveWithNoFlags) {
  const PromptMarks prompt{.length = 50, .matched = 22, .systemEnd = 10, .lastMessageEnd = 45};
  EXPECT_EQ(snapshotPoints({}, prompt, kPage), (Ints{10, 20, 45, 49, 50}));
  EXPECT_EQ(windowPoints({}, prompt, kPage), (Ints{10, 20, 45, 49}));
  EXPECT_EQ(snapshotPoints({.enableReuse = false}, prompt, kPage), Ints{});
}

BlockReuseConfig configOf(const std::map<std::string, std::string>& fields) {
  BlockReuseConfig config;
  for (const auto& [key, value] : fields) setField(config, key, value);
  validate(config);
  return config;
}

TEST(BlockReuseConfig, ReadsItsFields) {
  const BlockReuseConfig config = configOf({{"policy", "per_conversation"},
                                            {"max_num_turns", "3"},
                                            {"enable_branch_snapshot", "true"},
                                            {"partial_reuse", "off"},
                                            {"snapshots", "manual"},
                                            {"snapshot_from_end", "0,32"}});
  EXPECT_EQ(config.policy, BlockReusePolicy::kPerConversation);
  EXPECT_EQ(config.maxNumTurns, 3);
  EXPECT_TRUE(config.enableBranchSnapshot);
  EXPECT_FALSE(config.partialReuse);
  EXPECT_EQ(config.snapshots, SnapshotMode::kManual);
  EXPECT_EQ(config.snapshotFromEnd, (Ints{0, 32}));
}

TEST(BlockReuseConfig, NamesTheFieldThatIsWrong) {
  const std::vector<std::pair<std::string, std::map<std::string, std::string>>> cases = {
      {"\"polcy\"", {{"polcy", "per_request"}}},
      {"policy (--reuse-policy)", {{"policy", "some"}}},
      {"max_num_turns", {{"max_num_turns", "0"}}},
      {"max_num_turns", {{"max_num_turns", "99999999999"}}},
      {"snapshot_interval", {{"snapshot_interval", "1.5"}}},
      {"snapshot_from_start", {{"snapshot_from_start", "8,0"}}},
      {"snapshot_from_end", {{"snapshot_from_end", "8,"}}},
      {"swa_endpoint_rewind_tokens", {{"swa_endpoint_rewind_tokens", "-1"}}},
      {"swa_endpoint_rewind_tokens", {{"swa_endpoint_rewind_tokens", "4"}, {"policy", "per_request"}}},
      {"swa_endpoint_rewind_tokens", {{"swa_endpoint_rewind_tokens", "4"}, {"enable_reuse", "false"}}},
      {"enable_branch_snapshot", {{"enable_branch_snapshot", "on"}, {"enable_reuse", "false"}}},
  };
  for (const auto& wrong : cases) {
    EXPECT_THAT([&] { configOf(wrong.second); }, failsWith(ErrorKind::kInvalidInput, wrong.first));
  }
}

}  // namespace
}  // namespace reprise
