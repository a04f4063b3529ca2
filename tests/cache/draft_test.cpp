#include "cache/manager_rig.h"

namespace reprise::testing::rig {
namespace {

const CacheRequestOptions kDrafts{.drafts = true};

Pools withHead(Pools pools, int pages = 256) {
  pools.draft = pages;
  return pools;
}

// A hybrid target goes on from a checkpoint's end; any other replays the last full page.
int reuseAt(const Pools& pools, int length) { return pools.slots > 0 ? length : (length / kPage - 1) * kPage; }

TEST(DraftState, AHitReplaysTheLastPageInBothPools) {
  Rig rig(withHead(kDense));
  rig.run(tokens(0, 8), kDrafts);
  rig.run(tokens(0, 12));

  CacheRequest request = Rig::request(tokens(0, 14), kDrafts);
  CacheLease lease = rig->acquire(request).value();
  const CacheExplanation& told = request.explanation();
  EXPECT_EQ(told.mode, ReusePlanMode::kSpec);
  EXPECT_EQ(std::tuple(told.matchedTokens, told.reusedTokens, told.kind), std::tuple(8, 4, ReusePlanKind::kStandard));
  EXPECT_EQ(describeReason(told), "no draft state");
  EXPECT_EQ(rig->usage(1).held, 4);
  rig.prefill(request, lease);
  EXPECT_EQ(rig->usage(0).held, 4);
  lease.finish();

  const CacheExplanation again = rig.run(tokens(0, 12), kDrafts);
  EXPECT_EQ(std::tuple(again.reusedTokens, again.kind), std::tuple(8, ReusePlanKind::kFullInputRewind));
  EXPECT_EQ(again.reason, ReuseStop::kNewText);
}

TEST(DraftState, BaseStateServesEveryoneButIsAMissForADraft) {
  forEachModel([](const Pools& pools) {
    Rig rig(withHead(pools));
    rig.run(tokens(0, 30));
    const CacheExplanation miss = rig.run(tokens(0, 30), kDrafts);
    EXPECT_EQ(miss.kind, ReusePlanKind::kNoReusablePrefix);
    EXPECT_EQ(miss.reason, ReuseStop::kNoDraftState);
    EXPECT_EQ(rig.probe(tokens(0, 30), kDrafts), reuseAt(pools, 29));

    rig.run(tokens(100, 30), kDrafts);
    const CacheExplanation plain = rig.run(tokens(100, 30));
    EXPECT_EQ(plain.reusedTokens, 29);
    EXPECT_NE(plain.mode, ReusePlanMode::kSpec);
  });
}

TEST(DraftState, PromptsThatPartAtAnyTokenKeepTheirOwn) {
  forEachModel([](const Pools& pools) {
    for (int fork = 8; fork <= 13; ++fork) {
      Rig rig(withHead(pools));
      const CacheRequestOptions options{.systemEnd = fork, .drafts = true};
      const Tokens other = tokens(0, fork) + tokens(100, 30 - fork);
      rig.run(tokens(0, 30), options);
      EXPECT_EQ(rig.run(other, options).reusedTokens, reuseAt(pools, fork));
      EXPECT_EQ(rig.probe(tokens(0, 30), options), reuseAt(pools, 29));
      EXPECT_EQ(rig.probe(other, options), reuseAt(pools, 29));
    }
  });
}

TEST(DraftState, TheNextTurnHitsUnderEveryPolicy) {
  using enum BlockReusePolicy;
  forEachModel([](const Pools& pools) {
    for (const auto policy : {kAllReusable, kPerRequest, kPerConversation}) {
      Rig rig(withHead(pools), {.policy = policy, .swaScratch = true});
      const CacheRequestOptions options{.conversationId = "chat", .drafts = true};
      rig.run(tokens(0, 30), options, tokens(30, 29));
      EXPECT_EQ(rig.run(tokens(0, 59) + tokens(100, 9), options).reusedTokens, reuseAt(pools, 59));
    }
  });
}

TEST(DraftState, APageIsPublishedOnlyOnceItsLastSlotIsFinal) {
  for (const auto& [drafted, pages] : {std::pair(7, 1), std::pair(8, 2), std::pair(16, 3)}) {
    Rig rig(withHead(kDense));
    CacheRequest request = Rig::request(tokens(0, 17), kDrafts);
    CacheLease lease = rig->acquire(request).value();
    ASSERT_TRUE(lease.prepare(17));
    lease.setDrafted(drafted);
    lease.advance();
    lease.finish();
    EXPECT_EQ(rig->usage(1).cached, pages);
  }
}

TEST(DraftState, WindowLayersSkipTheFork) {
  for (const bool drafts : {false, true}) {
    Rig rig(
        withHead(kSliding),
        {.policy = BlockReusePolicy::kPerRequest, .enableBranchSnapshot = true, .snapshots = SnapshotMode::kManual});
    rig.run(tokens(0, 40), {.drafts = drafts});
    EXPECT_EQ(rig.run(tokens(0, 18) + tokens(100, 22), {.drafts = drafts}).reason, ReuseStop::kWindowGone);
    EXPECT_EQ(rig.probeFork(16), drafts ? 0 : 16);
  }
}

TEST(DraftState, IsEvictedFromItsEndAndAllPoolsAreTakenOrNone) {
  Rig rig(withHead(kDense, 8));
  rig.run(tokens(0, 24), kDrafts);
  CacheRequest running = Rig::request(tokens(100, 20), kDrafts);
  const CacheLease lease = rig->acquire(running).value();
  CacheRequest waiting = Rig::request(tokens(200, 20), kDrafts);
  EXPECT_FALSE(rig->acquire(waiting));
  EXPECT_EQ(rig->usage(0).held, 5);
  EXPECT_EQ(rig->usage(1).cached, 3);
  EXPECT_EQ(rig.probe(tokens(0, 12), kDrafts), 8);
  EXPECT_EQ(rig.probe(tokens(0, 24)), 23);
}

TEST(DraftState, ASavedPromptKeepsIt) {
  forEachModel([](Pools pools) {
    pools = {.global = pools.global / 8, .window = pools.window / 8, .slots = pools.slots / 8, .draft = 32};
    Rig rig(pools);
    rig.save(tokens(0, 22), kDrafts);
    for (int i = 1; i <= 8; ++i) {
      for (int retry = 0; retry < 2; ++retry) rig.run(tokens(1000 * i, 80), kDrafts);
    }
    EXPECT_EQ(rig.probe(tokens(0, 22) + tokens(100, 5), kDrafts), reuseAt(pools, 22));
  });
}

TEST(DraftState, SurvivesARestartForItsOwnHeadAlone) {
  forEachModel([](const Pools& base) {
    const TempDir folder;
    Pools pools = withHead(base);
    Restarted(folder, base).rig.run(tokens(0, 30));
    EXPECT_EQ(Restarted(folder, pools).rig.probe(tokens(0, 30)), 29);
    EXPECT_EQ(Restarted(folder, pools).rig.run(tokens(0, 30), kDrafts, tokens(30, 15)).reusedTokens, 0);
    {
      Restarted again(folder, pools);
      const CacheExplanation nextTurn = again.rig.run(tokens(0, 45) + tokens(100, 9), kDrafts);
      EXPECT_EQ(nextTurn.reusedTokens, reuseAt(pools, 45));
      EXPECT_EQ(nextTurn.source, ReuseSource::kDisk);
      EXPECT_EQ(again.rig.run(tokens(0, 45) + tokens(200, 9), kDrafts).source, ReuseSource::kMemory);
    }
    EXPECT_EQ(Restarted(folder, base).rig.probeFork(45), 45);
    pools.head = "another head";
    EXPECT_EQ(Restarted(folder, pools).rig.run(tokens(0, 30), kDrafts).reason, ReuseStop::kNoDraftState);
  });
}

TEST(DraftState, StaysPinnedOnDiskWhenThePromptIsSavedAgainWithoutTheHead) {
  const TempDir folder;
  const DiskStoreOptions small{.folder = folder.path(), .maxBytes = 60 * 4096, .queueBytes = 1 << 16};
  const auto inAProcess = [&](const Pools& pools, auto work) {
    DiskStore store(small);
    Rig rig(pools, {}, &store);
    work(rig);
  };
  inAProcess(withHead(kDense), [](Rig& rig) { rig.save(tokens(0, 16), kDrafts); });
  inAProcess(kDense, [](Rig& rig) { rig.save(tokens(0, 16)); });
  inAProcess(kDense, [](Rig& rig) { rig.flood(60); });
  inAProcess(withHead(kDense), [](Rig& rig) {
    EXPECT_EQ(rig.probe(tokens(0, 18), kDrafts), 12);
    rig->releaseSaved(rig.save(tokens(0, 16), kDrafts).digest);
  });
  EXPECT_TRUE(listDiskStore(folder.path()).pins.empty());
}

TEST(DraftState, LeavesTheOtherKeysOnDiskAsTheyWere) {
  const TempDir folder;
  Restarted process(folder, withHead(kHybrid));
  process.rig.run(tokens(0, 4), {.root = rootHash("model", "salt"), .drafts = true});
  // From Python's hashlib: the first page, the snapshot at its end, and that snapshot's signpost.
  for (const char* key : {"7da35fa1f5dfc9ab3a5319a63a4d827bfea60517aaf89e7437978372f0d0776f",
                          "a7835aa4d44802accb691972ce0c3c430a267c19c544503aee2c9dff06f8a023",
                          "43d4e4b28a782a95cd92085d320f80ab3d2c5f4a7edf76a8cf3ee0a8c59e5f2b"}) {
    EXPECT_TRUE(process.store.contains(blockHashFromHex(key).value())) << key;
  }
}

}  // namespace
}  // namespace reprise::testing::rig
