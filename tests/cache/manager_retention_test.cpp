#include "cache/manager_rig.h"

namespace reprise::testing::rig {
namespace {

constexpr auto kPerRequest = BlockReusePolicy::kPerRequest;
constexpr auto kPerConversation = BlockReusePolicy::kPerConversation;

std::vector<int> missingPages(std::span<const PageId> table) {
  std::vector<int> pages;
  for (int page = 0; page < std::ssize(table); ++page) {
    if (table[page] == kNoPage) pages.push_back(page);
  }
  return pages;
}

std::vector<int> snapshotsOf(Rig& rig, const Tokens& prompt) {
  CacheRequest request = Rig::request(prompt);
  CacheLease lease = rig->acquire(request).value();
  EXPECT_TRUE(lease.prepare(request.length() - lease.computed()));
  std::vector<int> lengths;
  for (const SnapshotOrder& order : lease.snapshots()) lengths.push_back(order.length);
  return lengths;
}

TEST(Policies, AllReusableCommitsAfterEveryChunkAndPerRequestAfterTheLast) {
  for (const auto policy : {BlockReusePolicy::kAllReusable, kPerRequest, kPerConversation}) {
    Rig rig(kDense, {.policy = policy});
    CacheRequest request = Rig::request(tokens(0, 24));
    CacheLease lease = rig->acquire(request).value();
    rig.step(request, lease, 12);
    EXPECT_EQ(rig.probeFork(24), policy == BlockReusePolicy::kAllReusable ? 12 : 0);
    rig.step(request, lease, 12);
    EXPECT_EQ(rig.probeFork(24), 24);
  }
}

TEST(Policies, PerRequestKeepsOnlyTheSinksAndTheFinalWindow) {
  Rig rig({.global = 64, .window = 64, .sinkPages = 1, .chunk = 8}, {.policy = kPerRequest, .snapshots = kManual});
  rig.run(tokens(0, 32));
  EXPECT_EQ(rig->usage(0).cached, 8);
  EXPECT_EQ(rig->usage(1).cached, 3);
  EXPECT_EQ(rig.probeFork(32), 32);
  EXPECT_EQ(rig.probeFork(24), 4);
}

TEST(Policies, PerConversationKeepsTheLastTurns) {
  for (const Pools& pools : {kRecurrent, kHybrid, kSliding}) {
    for (const int turns : {1, 2}) {
      Rig rig(pools, {.policy = kPerConversation, .maxNumTurns = turns, .snapshots = kManual});
      rig.run(tokens(0, 16), {.conversationId = "a"});
      EXPECT_EQ(rig.run(tokens(0, 32), {.conversationId = "a"}).reusedTokens, 16);
      EXPECT_EQ(rig.probeFork(16), turns == 1 ? 0 : 16);
      EXPECT_EQ(rig.probeFork(32), 32);
    }
  }
}

TEST(Policies, ATurnCompletesWhenItsPrefillEnds) {
  Rig rig(kRecurrent, {.policy = kPerConversation, .snapshots = kManual});
  rig.run(tokens(0, 16), {.conversationId = "a"});
  CacheRequest request = Rig::request(tokens(0, 32), {.conversationId = "a"});
  CacheLease lease = rig->acquire(request).value();
  rig.step(request, lease, 8);
  EXPECT_EQ(rig.probeFork(16), 16);
  rig.step(request, lease, 8);
  EXPECT_EQ(rig.probeFork(16), 0);
}

TEST(Policies, AnOldTurnStaysForAnotherConversationOrASavedPrompt) {
  for (const Pools& pools : {kRecurrent, kSliding}) {
    const BlockReuseConfig config{.policy = kPerConversation, .snapshots = kManual};
    Rig shared(pools, config);
    shared.run(tokens(0, 16), {.conversationId = "a"});
    shared.run(tokens(0, 16), {.conversationId = "b"});
    shared.run(tokens(0, 32), {.conversationId = "a"});
    EXPECT_EQ(shared.probeFork(16), 16);
    shared.run(tokens(0, 48), {.conversationId = "b"});
    EXPECT_EQ(shared.probeFork(16), 0);

    Rig saved(pools, config);
    saved.save(tokens(0, 16));
    saved.run(tokens(0, 16), {.conversationId = "a"});
    saved.run(tokens(0, 32), {.conversationId = "a"});
    EXPECT_EQ(saved.probeFork(16), 16);

    Rig nameless(pools, config);
    nameless.run(tokens(0, 16));
    nameless.run(tokens(0, 32));
    EXPECT_EQ(nameless.probeFork(16), 16);
  }
}

TEST(Policies, AutomaticPointsGoWithTheirTurn) {
  Rig rig(kHybrid, {.policy = kPerConversation});
  rig.run(tokens(0, 20), {.conversationId = "a", .systemEnd = 6, .lastMessageEnd = 17}, tokens(20, 6));
  rig.run(tokens(0, 40), {.conversationId = "a", .systemEnd = 6, .lastMessageEnd = 37});
  EXPECT_EQ(rig.probeFork(30), 6);
  EXPECT_EQ(rig.probeFork(37), 37);
}

TEST(Windows, StalePagesAreReleased) {
  Rig rig(kOnlySliding);
  CacheRequest request = Rig::request(tokens(0, 16));
  CacheLease lease = rig->acquire(request).value();
  rig.step(request, lease, 14);
  EXPECT_EQ(missingPages(lease.pages(0)), std::vector{0});
  for (int i = 0; i < 2; ++i) {
    rig.step(request, lease, 1);
    EXPECT_EQ(missingPages(lease.pages(0)), (std::vector{0, 1}));
  }
}

TEST(Windows, ALongSequenceRunsInAPoolOfOneWindowAndChunk) {
  // A chunk of 6 and the 7 tokens before it touch at most 4 pages, and the sink is one more.
  EXPECT_EQ(peakPages({kWindow, 1}, 300, 6, kPage), 5);
  for (const auto policy : {BlockReusePolicy::kAllReusable, kPerRequest}) {
    Rig rig({.window = 5, .sinkPages = 1, .chunk = 6}, {.policy = policy});
    rig.run(tokens(0, 200), {.systemEnd = 30}, tokens(200, 100));
    EXPECT_EQ(rig.probeFork(300), 300);
  }
}

TEST(Windows, ScratchPagesAreNeverCommitted) {
  for (const int sinks : {0, 1}) {
    Rig rig({.global = 64, .window = 64, .sinkPages = sinks}, {.swaScratch = true, .snapshots = kManual});
    rig.run(tokens(0, 24));
    EXPECT_EQ(rig->usage(1).cached, 2 + sinks);
    EXPECT_EQ(rig.probeFork(24), 24);
    EXPECT_EQ(rig.probeFork(20), sinks * kPage);
  }
}

TEST(Windows, EndpointPriorityOutlastsNewerWindowPages) {
  for (const bool warmUp : {false, true}) {
    Rig rig({.global = 256, .window = 14, .chunk = 4}, {.swaEndpointRewindTokens = 4, .snapshots = kManual});
    rig.run(tokens(0, 33), {.warmUp = warmUp});
    for (int i = 1; i <= (warmUp ? 4 : 1); ++i) rig.run(tokens(1000 * i, 200));
    EXPECT_EQ(rig.probeFork(28), warmUp ? 0 : 28);
    EXPECT_EQ(rig.probeFork(24), 0);
  }
}

TEST(Snapshots, AreTakenAtTheListedPoints) {
  Rig rig(kHybrid, {.snapshots = kManual, .snapshotFromStart = {128}, .snapshotFromEnd = {0, 32}});
  EXPECT_EQ(snapshotsOf(rig, tokens(0, 300)), (std::vector{128, 268, 300}));
  rig.run(tokens(0, 300), {}, tokens(300, 5));
  EXPECT_EQ(rig.probeFork(267), 128);
  EXPECT_EQ(rig.probe(tokens(0, 300)), 268);
  EXPECT_EQ(rig.probeFork(305), 300);
}

TEST(Snapshots, AutomaticPointsAddToTheOneAtThePromptsEnd) {
  for (const Pools& pools : {kRecurrent, kHybrid}) {
    for (const auto mode : {kManual, SnapshotMode::kAuto}) {
      Rig rig(pools, {.snapshots = mode});
      rig.run(tokens(0, 16), {}, tokens(500, 3));
      EXPECT_EQ(rig.probe(tokens(0, 32)), 16);
    }
  }
}

TEST(Snapshots, ABranchIsKeptWhereAPromptLeavesTheCachedPrefix) {
  for (const Pools& pools : {kRecurrent, kHybrid, kSliding}) {
    for (const bool branch : {false, true}) {
      Rig rig(pools, {.policy = kPerRequest, .enableBranchSnapshot = branch, .snapshots = kManual});
      rig.run(tokens(0, 40));
      EXPECT_EQ(rig.run(tokens(0, 14) + tokens(100, 26)).reusedTokens, 0);
      EXPECT_EQ(rig.probeFork(12), branch ? 12 : 0);
    }
  }
}

TEST(Snapshots, NoBranchIsKeptInTheFirstPageOrWhereAllMatched) {
  for (const int matched : {14, 3, 19}) {
    Rig rig(kHybrid, {.enableBranchSnapshot = true, .snapshots = kManual});
    rig.run(tokens(0, 20));
    EXPECT_EQ(snapshotsOf(rig, tokens(0, matched) + tokens(100, 20 - matched)),
              (matched == 14 ? std::vector{12, 20} : std::vector{20}));
  }
}

TEST(Snapshots, AreSkippedWhenNoSlotIsLeft) {
  Rig rig({.global = 64, .slots = 2}, {.snapshots = kManual, .snapshotInterval = 4});
  EXPECT_EQ(snapshotsOf(rig, tokens(0, 20)), std::vector{4});
  rig.run(tokens(0, 20));
  EXPECT_EQ(rig.probeFork(20), 4);
}

TEST(Snapshots, LongMessagesGetSomeInBetweenButOnlyInSpareSlots) {
  Rig ample(kHybrid);
  ample.run(tokens(0, 200));
  EXPECT_EQ(ample.probeFork(150), 128);
  Rig tight({.global = 64, .slots = 2, .chunk = 200});
  EXPECT_EQ(snapshotsOf(tight, tokens(0, 200)), std::vector{199});
}

TEST(Snapshots, UntunedTheUsualRequestsAllHit) {
  for (const auto policy : {BlockReusePolicy::kAllReusable, kPerRequest, kPerConversation}) {
    forEachModel([&](Pools pools) {
      pools.chunk = 5;
      Rig rig(pools, {.policy = policy, .swaScratch = true});
      rig.run(tokens(0, 63), {.conversationId = "a", .systemEnd = 18, .lastMessageEnd = 59, .otherPoints = {41}},
              tokens(63, 30));
      EXPECT_EQ(rig.probeFork(18), 18) << "a second user";
      EXPECT_EQ(rig.probeFork(41), 41) << "an edited last message";
      EXPECT_EQ(rig.probeFork(59), 59) << "a next turn that renders the answer differently";
      EXPECT_EQ(rig.probe(tokens(0, 63)), 62) << "a retry";
      EXPECT_EQ(rig.probeFork(93), 93) << "a next turn";
    });
  }
}

TEST(Eviction, TakesTheEndOfTheOldestPrefixFirst) {
  for (const int first : {0, 100}) {
    Rig rig({.global = 10});
    for (const int start : {0, 100, 200}) rig.run(tokens(start, 16));
    EXPECT_EQ(rig.probe(tokens(first, 17)), first == 0 ? 8 : 16);
  }
}

TEST(Eviction, BoundsThePrefixesThatLeadOnlyToWindows) {
  // Each prompt leaves 2 pages behind 100 nodes. The pool could hold 16 of them, but the tree has room for 384 nodes.
  Rig rig({.window = 32}, {.policy = kPerRequest, .snapshots = kManual});
  for (int i = 7; i >= 0; --i) rig.run(tokens(1000 * i, 400));
  EXPECT_LE(rig->usage(0).cached, 10);
  EXPECT_EQ(rig.probeFork(400), 400);
}

TEST(Eviction, ASnapshotThatSavesMoreOutlastsNewerOnes) {
  Rig rig({.slots = 4}, {.snapshots = kManual});
  rig.run(tokens(0, 400));
  rig.flood(4);
  EXPECT_EQ(rig.probeFork(400), 400);
}

TEST(Eviction, ABurstOfOneOffsDoesNotFlushALiveConversation) {
  for (const Pools& pools : {Pools{.global = 32}, Pools{.global = 32, .window = 24, .chunk = 8}, Pools{.slots = 8},
                             Pools{.global = 32, .slots = 8}}) {
    Rig rig(pools);
    rig.run(tokens(0, 30), {}, tokens(30, 7));
    rig.run(tokens(0, 60), {}, tokens(60, 7));
    rig.flood(100, tokens(0, 8));
    EXPECT_EQ(rig.probeFork(67), 67);
  }
}

TEST(Eviction, AConversationWithAnIdIsLiveFromItsFirstTurn) {
  for (const std::string id : {"", "a"}) {
    Rig rig({.global = 32});
    rig.run(tokens(0, 40), {.conversationId = id});
    rig.flood(25);
    EXPECT_EQ(rig.probeFork(40), id.empty() ? 0 : 40);
  }
}

TEST(Eviction, DeadConversationsGiveWayToNewOnes) {
  Rig rig({.global = 48});
  for (int first = 0; first < 20'000; first += 1000) {
    rig.run(tokens(first, 12));
    rig.flood(2);
    EXPECT_EQ(rig.run(tokens(first, 24)).reusedTokens, 12);
  }
}

}  // namespace
}  // namespace reprise::testing::rig
