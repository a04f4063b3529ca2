#include <filesystem>
#include <fstream>

#include "cache/disk_store.h"
#include "cache/manager_rig.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::testing::rig {
namespace {

TEST(Manager, SharesWholePagesAndRewindsOneWhenTheWholeInputMatches) {
  Rig rig(kDense, {.partialReuse = false});
  const CacheExplanation cold = rig.run(tokens(0, 8));
  EXPECT_EQ(cold.kind, ReusePlanKind::kNoReusablePrefix);
  EXPECT_EQ(cold.source, ReuseSource::kNone);
  EXPECT_EQ(cold.computedTokens, 8);

  const CacheExplanation longer = rig.run(tokens(0, 10));
  EXPECT_EQ(longer.mode, ReusePlanMode::kVanilla);
  EXPECT_EQ(longer.kind, ReusePlanKind::kStandard);
  EXPECT_EQ(longer.source, ReuseSource::kMemory);
  EXPECT_EQ(longer.reusedTokens, 8);
  EXPECT_EQ(longer.computedTokens, 2);

  const CacheExplanation same = rig.run(tokens(0, 8));
  EXPECT_EQ(same.kind, ReusePlanKind::kFullInputRewind);
  EXPECT_EQ(same.matchedTokens, 8);
  EXPECT_EQ(same.reusedTokens, 4);
  EXPECT_EQ(rig->usage(0).cached, 2);
}

TEST(Manager, PartialPagesReachTheCommonPrefixOrAllButOneToken) {
  for (const Pools& pools : {kDense, kSliding, kOnlySliding}) {
    Rig rig(pools);
    rig.run(tokens(0, 22), {}, tokens(22, 17));
    for (int length = 1; length <= 39; ++length) {
      EXPECT_EQ(rig.probeFork(length), length);
      EXPECT_EQ(rig.probe(tokens(0, length)), length - 1);
    }
  }
}

TEST(Manager, CopiesTheSiblingPageThatMatchesLongest) {
  Rig rig(kDense);
  for (int i = 0; i < 40; ++i) rig.run(tokens(0, 5) + Tokens{100 + i, 7, 7, 7});
  EXPECT_EQ(rig.probe(tokens(0, 5) + Tokens{120, 7, 8, 8}), 7);
}

TEST(Manager, FindsEarlyPagesAfterItsIndexHasGrown) {
  Rig rig({.global = 20'000, .chunk = 1000});
  rig.run(tokens(0, 20));
  for (int i = 1; i <= 40; ++i) {
    CacheRequest request = Rig::request(tokens(1000 * i, 1000));
    CacheLease lease = rig->acquire(request).value();
    ASSERT_TRUE(lease.prepare(1000));
    lease.advance();
  }
  EXPECT_EQ(rig.probeFork(20), 20);
}

TEST(Manager, ReuseStopsAtTheFirstPositionWhoseOutputIsNeeded) {
  Rig dense(kDense);
  dense.run(tokens(0, 20));
  for (const int limit : {0, 6, 8}) EXPECT_EQ(dense.probe(tokens(0, 20), {.reuseLimit = limit}), limit);
  Rig hybrid(kHybrid, {.snapshotFromStart = {5, 10}});
  hybrid.run(tokens(0, 20));
  EXPECT_EQ(hybrid.probe(tokens(0, 20), {.reuseLimit = 9}), 5);
  EXPECT_EQ(hybrid.probe(tokens(0, 20), {.reuseLimit = 10}), 10);
}

TEST(Manager, BypassAndDisabledReuseNeitherReadNorPublish) {
  forEachModel([](const Pools& pools) {
    Rig rig(pools);
    rig.run(tokens(0, 20), {.lookup = LookupPolicy::kBypass});
    EXPECT_EQ(rig.run(tokens(0, 20)).reusedTokens, 0);
    const CacheExplanation bypassed = rig.run(tokens(0, 20), {.lookup = LookupPolicy::kBypass});
    EXPECT_EQ(bypassed.reusedTokens, 0);
    EXPECT_EQ(describeReason(bypassed), "bypass");

    Rig off(pools, {.enableReuse = false});
    off.run(tokens(0, 20));
    EXPECT_EQ(off->usage(0).cached, 0);
  });
}

TEST(Manager, PrefillStateOnlyLeavesOutTheAnswer) {
  for (const Pools& pools : {kDense, kSliding, kHybrid}) {
    Rig rig(pools, {.snapshotFromEnd = {0}});
    rig.run(tokens(0, 10), {.commit = CommitPolicy::kPrefillStateOnly}, tokens(10, 15));
    EXPECT_EQ(rig.probeFork(25), 10);
    rig.run(tokens(0, 10), {}, tokens(10, 15));
    EXPECT_EQ(rig.probeFork(25), 25);
  }
}

TEST(Manager, AnotherSaltNeitherHitsNorLearnsOfAnEntry) {
  forEachModel([](const Pools& pools) {
    Rig rig(pools);
    rig.run(tokens(0, 20), {.root = rootHash("model", "a")});
    const CacheExplanation other = rig.run(tokens(0, 14) + tokens(50, 6), {.root = rootHash("model", "b")});
    EXPECT_EQ(other.matchedTokens, 0);
    EXPECT_EQ(describeReason(other), "new text");
  });
}

TEST(Manager, SaysWhyReuseStopped) {
  Rig dense({.global = 8});
  dense.run(tokens(0, 14));
  EXPECT_EQ(describeReason(dense.run(tokens(0, 18))), "new text");
  EXPECT_EQ(describeReason(dense.run(tokens(0, 9) + tokens(50, 3))), "prompt diverged at token 9");
  dense.run(tokens(100, 32));
  EXPECT_EQ(describeReason(dense.run(tokens(0, 18))), "evicted");

  for (const Pools& pools : {kRecurrent, kHybrid}) {
    Rig rig(pools);
    rig.run(tokens(0, 20));
    const CacheExplanation fork = rig.run(tokens(0, 9) + tokens(50, 3));
    EXPECT_EQ(fork.mode, ReusePlanMode::kHybrid);
    EXPECT_EQ(describeReason(fork), "no snapshot");
  }

  Rig sliding(kSliding, {.policy = BlockReusePolicy::kPerRequest});
  sliding.run(tokens(0, 40));
  const CacheExplanation rewound = sliding.run(tokens(0, 20) + tokens(50, 3));
  EXPECT_EQ(rewound.reusedTokens, 0);
  EXPECT_EQ(describeReason(rewound), "window gone");
}

TEST(Manager, SaysEvictedOnlyOfWhatMadeRoom) {
  Rig recurrent({.slots = 3}, {.snapshots = kManual, .snapshotFromStart = {8}});
  recurrent.run(tokens(0, 40));
  EXPECT_EQ(describeReason(recurrent.run(tokens(0, 40))), "no snapshot");
  recurrent.save(tokens(1000, 4));
  recurrent.save(tokens(2000, 4));
  recurrent.flood(1);
  EXPECT_EQ(describeReason(recurrent.run(tokens(0, 40))), "evicted");

  Rig sliding(kOnlySliding, {.policy = BlockReusePolicy::kPerConversation});
  sliding.run(tokens(0, 40), {.conversationId = "a"});
  sliding.run(tokens(100, 40), {.conversationId = "a"});
  CacheRequest back = Rig::request(tokens(0, 41), {.conversationId = "a"});
  EXPECT_TRUE(sliding->acquire(back));
  EXPECT_EQ(describeReason(back.explanation()), "window gone");
  EXPECT_FALSE(back.history().followsUp);
}

TEST(Acquire, ARequestThatCannotFitTakesAndEvictsNothing) {
  Rig rig({.global = 8, .slots = 2}, {.snapshots = kManual});
  rig.run(tokens(0, 12));
  CacheRequest running = Rig::request(tokens(100, 12));
  CacheLease lease = rig->acquire(running).value();

  CacheRequest large = Rig::request(tokens(200, 21));
  EXPECT_FALSE(rig->acquire(large));
  CacheRequest small = Rig::request(tokens(200, 20));
  EXPECT_FALSE(rig->acquire(small, 1));
  EXPECT_EQ(rig->usage(0).cached, 3);
  EXPECT_EQ(rig->usage(1).cached, 1);

  lease.interrupt();
  EXPECT_TRUE(rig->acquire(large));
  EXPECT_EQ(rig->usage(0).held + rig->usage(1).held, 0);
}

TEST(Acquire, RetriesWithFewerPinsWhereTheyKeepAHitFromFitting) {
  Rig oneSlot({.global = 8, .slots = 1});
  oneSlot.run(tokens(0, 8));
  EXPECT_EQ(oneSlot.run(tokens(0, 12)).reusedTokens, 0);

  Rig full({.global = 3});
  full.run(tokens(0, 10));
  EXPECT_EQ(full.run(tokens(0, 12)).reusedTokens, 8);
}

TEST(Acquire, WhatCanNeverFitIsAnError) {
  Rig rig({.global = 2});
  EXPECT_THAT([&] { rig.run(tokens(0, 9)); }, failsWith(ErrorKind::kCapacity, "9 tokens", "--cache-pages"));
  CacheRequest request = Rig::request(tokens(0, 8));
  CacheLease lease = rig->acquire(request).value();
  rig.prefill(request, lease);
  request.append(8);
  EXPECT_THAT([&] { return lease.prepare(1); }, failsWith(ErrorKind::kCapacity, "9 tokens"));
}

TEST(Acquire, TakesWarmPagesBeforeUntouchedOnesAndKeepsToTheSoftSize) {
  const auto highestPage = [](Rig& rig, int length) {
    CacheRequest request = Rig::request(tokens(0, length));
    return static_cast<int>(std::ranges::max(rig->acquire(request).value().pages(0)));
  };
  Rig uncached(kDense, {.enableReuse = false});
  uncached.flood(5);
  EXPECT_EQ(highestPage(uncached, 12), 2);

  Rig soft({.global = 256, .keep = 10});
  soft.flood(20);
  EXPECT_EQ(soft->usage(0).cached, 10);
  EXPECT_EQ(highestPage(soft, 80), 19);
}

TEST(Publishing, TheFirstPublisherOfAPageWins) {
  Rig rig(kDense);
  CacheRequest first = Rig::request(tokens(0, 8));
  CacheRequest second = Rig::request(tokens(0, 8));
  CacheLease a = rig->acquire(first).value();
  CacheLease b = rig->acquire(second).value();
  const PageId firstPage = a.pages(0)[0];
  rig.prefill(first, a);
  rig.prefill(second, b);
  EXPECT_EQ(b.pages(0)[0], firstPage);
  EXPECT_EQ(rig->usage(0).held, 2);
}

TEST(Publishing, ACancelKeepsWhatWasCompletedButNotThePreparedRun) {
  forEachModel([](const Pools& pools) {
    Rig rig(pools, {.policy = BlockReusePolicy::kPerRequest, .snapshots = kManual, .snapshotFromStart = {20}});
    CacheRequest request = Rig::request(tokens(0, 30));
    CacheLease lease = rig->acquire(request).value();
    rig.step(request, lease, 14);
    ASSERT_TRUE(lease.prepare(10));
    lease.interrupt();
    EXPECT_EQ(rig.run(tokens(0, 30)).reusedTokens, 14);
  });
}

TEST(Publishing, AFailedStepLeavesNoHalfWrittenState) {
  forEachModel([](const Pools& pools) {
    Rig rig(pools);
    CacheRequest request = Rig::request(tokens(0, 30));
    {
      CacheLease lease = rig->acquire(request).value();
      ASSERT_TRUE(lease.prepare(30));
      rig.compute(request, lease, 7);
    }
    EXPECT_EQ(rig.run(tokens(0, 30)).reusedTokens, 0);
  });
}

TEST(Publishing, APreemptedRequestResumesWhereItStopped) {
  forEachModel([](const Pools& pools) {
    Rig rig(pools);
    CacheRequest request = Rig::request(tokens(0, 10));
    CacheLease lease = rig->acquire(request).value();
    rig.prefill(request, lease);
    rig.decode(request, lease, tokens(10, 11));
    request.append(21);
    lease.interrupt();
    lease = rig->acquire(request).value();
    EXPECT_EQ(lease.computed(), 21);
    rig.prefill(request, lease);
    EXPECT_EQ(request.explanation().reusedTokens, 0);
  });
}

TEST(Publishing, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const auto policy : {BlockReusePolicy::kAllReusable, BlockReusePolicy::kPerRequest}) {
    forEachModel([&](const Pools& pools) {
      Rig rig(pools, {.policy = policy});
      CacheRequest first = Rig::request(tokens(0, 24) + tokens(100, 30));
      CacheRequest second = Rig::request(tokens(0, 24) + tokens(200, 30));
      CacheLease lease = rig->acquire(first).value();
      EXPECT_FALSE(rig->awaitsPublisher(Rig::request(tokens(300, 30))));
      EXPECT_FALSE(rig->awaitsPublisher(Rig::request(tokens(0, 30), {.root = rootHash("model", "other")})));
      while (rig->awaitsPublisher(second)) rig.step(first, lease, 9);
      EXPECT_EQ(rig->acquire(second).value().computed(), 24);
    });
  }
}

TEST(SavedPrompts, OutlastAnyLoadUntilTheyAreReleased) {
  for (const Pools& pools : {Pools{.global = 16}, Pools{.global = 16, .window = 16}, Pools{.global = 16, .slots = 3}}) {
    Rig rig(pools, {.snapshots = kManual, .snapshotFromStart = {2}});
    const SavedPrompt saved = rig.save(tokens(0, 18));
    EXPECT_EQ(rig.save(tokens(0, 18)).digest, saved.digest);
    EXPECT_EQ(rig->findSaved(saved.digest).value().tokens, tokens(0, 18));
    EXPECT_EQ(rig->usage(0).held, 5);
    rig.flood(50);
    EXPECT_EQ(rig.probeFork(18), 18);

    EXPECT_TRUE(rig->releaseSaved(saved.digest));
    EXPECT_FALSE(rig->releaseSaved(saved.digest)) << "saving twice pins once";
    EXPECT_EQ(rig->usage(0).held, 0);
    rig.run(tokens(500, 64));
    EXPECT_EQ(rig.probeFork(18), 0);
  }
}

TEST(SavedPrompts, AreRefusedWithoutReuseOrRoom) {
  Rig off(kDense, {.enableReuse = false});
  EXPECT_THAT([&] { off.save(tokens(0, 8)); }, failsWith(ErrorKind::kInvalidInput, "--no-reuse"));
  Rig rig({.slots = 2});
  rig.save(tokens(0, 8));
  EXPECT_THAT([&] { rig.save(tokens(50, 8)); }, failsWith(ErrorKind::kCapacity, "release a saved"));
  EXPECT_EQ(rig.run(tokens(0, 12)).reusedTokens, 8);
}

TEST(DiskTier, EveryKindOfStateHitsAfterARestart) {
  forEachModel([](const Pools& pools) {
    const TempDir folder;
    const CacheRequestOptions marks{.systemEnd = 12, .lastMessageEnd = 27};
    Restarted(folder, pools).rig.run(tokens(0, 30), marks, tokens(30, 15));

    EXPECT_EQ(Restarted(folder, pools).rig.probe(tokens(0, 30)), 29);
    EXPECT_EQ(Restarted(folder, pools).rig.probeFork(12), 12);
    EXPECT_EQ(Restarted(folder, pools).rig.probe(tokens(0, 30), {.root = rootHash("model", "other")}), 0);

    Restarted again(folder, pools);
    const CacheExplanation nextTurn = again.rig.run(tokens(0, 45) + tokens(100, 9));
    EXPECT_EQ(nextTurn.reusedTokens, 45);
    EXPECT_EQ(nextTurn.source, ReuseSource::kDisk);
    EXPECT_EQ(again.rig.run(tokens(0, 45) + tokens(200, 9)).source, ReuseSource::kMemory);
  });
}

TEST(DiskTier, AMessageThatEndsInsideAPageHitsToItsEnd) {
  forEachModel([](Pools pools) {
    pools.chunk = 5;
    const TempDir folder;
    Restarted(folder, pools).rig.run(tokens(0, 63), {.systemEnd = 18, .lastMessageEnd = 59, .otherPoints = {41}});
    for (const int end : {18, 41, 59}) EXPECT_EQ(Restarted(folder, pools).rig.probeFork(end), end);
  });
}

TEST(DiskTier, SavedPromptsLeaveHalfOfTheFolderToOthers) {
  const TempDir folder;
  // Each page takes one of the folder's 40 blocks, so two prompts of 8 pages fit in half of it.
  const DiskStoreOptions small{.folder = folder.path(), .maxBytes = 40 * 4096, .queueBytes = 1 << 16};
  for (int i = 1; i <= 6; ++i) {
    DiskStore store(small);
    Rig(kDense, {}, &store).save(tokens(1000 * i, 32));
  }
  EXPECT_EQ(listDiskStore(folder.path()).pins.size(), 2);
  {
    DiskStore store(small);
    Rig(kDense, {}, &store).run(tokens(0, 32));
  }
  EXPECT_EQ(Restarted(folder, kDense).rig.probeFork(32), 32);
  EXPECT_EQ(Restarted(folder, kDense).rig.probe(tokens(2000, 33)), 32);
}

TEST(DiskTier, BringsBackWhatMemoryEvicted) {
  const TempDir folder;
  Restarted process(folder, {.global = 12, .window = 12, .slots = 3});
  process.rig.run(tokens(0, 30));
  process.rig.run(tokens(100, 48));
  const CacheExplanation back = process.rig.run(tokens(0, 34));
  EXPECT_EQ(back.reusedTokens, 30);
  EXPECT_EQ(back.source, ReuseSource::kDisk);
}

TEST(DiskTier, DamagedEntriesCostAMissAndAreWrittenAgain) {
  forEachModel([](const Pools& pools) {
    const TempDir folder;
    Restarted(folder, pools).rig.run(tokens(0, 30));
    for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path())) {
      if (!file.is_regular_file() || file.file_size() == 0) continue;
      std::fstream stream(file.path(), std::ios::in | std::ios::out | std::ios::binary);
      const auto last = static_cast<char>(stream.seekg(-1, std::ios::end).get());
      stream.seekp(-1, std::ios::end).put(static_cast<char>(~last));
    }
    EXPECT_EQ(Restarted(folder, pools).rig.run(tokens(0, 30)).reusedTokens, 0);
    EXPECT_EQ(Restarted(folder, pools).rig.probe(tokens(0, 30)), 29);
  });
}

TEST(DiskTier, ASavedPromptIsPinnedThereToo) {
  const TempDir folder;
  Restarted(folder, kHybrid).rig.save(tokens(0, 18));
  const DiskUsage usage = listDiskStore(folder.path());
  ASSERT_EQ(usage.pins.size(), 1);
  EXPECT_EQ(usage.pins[0].label, "label");

  Restarted again(folder, kHybrid);
  EXPECT_EQ(again.rig.probeFork(18), 18);
  again.rig->releaseSaved(again.rig.save(tokens(0, 18)).digest);
  EXPECT_TRUE(listDiskStore(folder.path()).pins.empty());
}

}  // namespace
}  // namespace reprise::testing::rig
