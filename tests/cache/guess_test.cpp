#include "cache/manager_rig.h"
#include "support/expect_error.h"

namespace reprise::testing::rig {
namespace {

// A request that has its first token, which is the next of tokens(first, ...).
struct Decoding {
  Decoding(Rig& rig, int first, int promptLength, const CacheRequestOptions& options = {})
      : request(Rig::request(tokens(first, promptLength), options)), lease(rig->acquire(request).value()) {
    rig.prefill(request, lease);
    request.append(first + promptLength);
  }

  CacheRequest request;
  CacheLease lease;
};

std::vector<int> cachedBlocks(Rig& rig, const Pools& pools) {
  std::vector<int> counts(layoutOf(pools).poolCount());
  for (int pool = 0; pool < std::ssize(counts); ++pool) counts[pool] = rig->usage(pool).cached;
  return counts;
}

void expectWhatPlainDecodingLeaves(const Pools& pools, const BlockReuseConfig& config) {
  constexpr int kGuesses = 13;
  const CacheRequestOptions options{.conversationId = "chat"};
  Rig guessing(pools, config);
  Decoding decoding(guessing, 0, 6, options);
  for (const int accepted : {2, 0, kGuesses, 1, 12, 5}) {
    const int next = decoding.request.length();
    guessing.verify(decoding.request, decoding.lease, tokens(next, accepted) + tokens(900, kGuesses - accepted),
                    accepted);
    decoding.request.append(next + accepted);
  }
  ASSERT_EQ(decoding.lease.computed(), 45);
  decoding.lease.finish();

  Rig plain(pools, config);
  plain.run(tokens(0, 6), options, tokens(6, 39));
  EXPECT_EQ(cachedBlocks(guessing, pools), cachedBlocks(plain, pools));
  for (int length = 1; length <= 45; ++length) {
    const Tokens withWrongGuesses = tokens(0, length) + tokens(900, kGuesses);
    EXPECT_EQ(guessing.probe(withWrongGuesses), plain.probe(withWrongGuesses)) << length;
  }
  EXPECT_EQ(guessing.probeFork(45), 45);
}

TEST(Guesses, LeaveWhatPlainDecodingWould) {
  using enum BlockReusePolicy;
  forEachModel([](Pools pools) {
    pools.guesses = 13;
    for (const auto policy : {kAllReusable, kPerRequest, kPerConversation}) {
      for (const bool scratch : {false, true}) {
        expectWhatPlainDecodingLeaves(pools, {.policy = policy, .swaScratch = scratch, .snapshotInterval = 4});
      }
    }
  });
}

TEST(Guesses, GetOnlyThePagesThatAreLeftAndGiveThemBack) {
  Rig rig({.global = 4, .guesses = 16});
  Decoding first(rig, 0, 5);
  Decoding second(rig, 100, 3);
  ASSERT_TRUE(first.lease.prepare(1));
  EXPECT_EQ(first.lease.guess(16), 6);
  EXPECT_EQ(first.lease.guess(2), 2);
  EXPECT_EQ(rig->usage(0).held, 3);

  rig.verify(first.request, first.lease, tokens(6, 6), 1);
  rig.step(second.request, second.lease, 1);
  rig.decode(second.request, second.lease, {104});
  EXPECT_EQ(rig->usage(0).held, 4);
}

TEST(Guesses, StopAtTheLimitAndBeforeTheLastToken) {
  Rig rig({.global = 8, .guesses = 3});
  CacheRequest request({}, tokens(0, 4), 10, kPage);
  CacheLease lease = rig->acquire(request).value();
  ASSERT_TRUE(lease.prepare(4));
  EXPECT_EQ(lease.guess(3), 0);
  rig.prefill(request, lease);
  request.append(4);
  ASSERT_TRUE(lease.prepare(1));
  EXPECT_EQ(lease.guess(9), 3);
  EXPECT_THAT([&] { lease.advance(1); }, failsWith(ErrorKind::kInternal, "0 appended"));
  rig.verify(request, lease, {5, 6, 7}, 2);
  request.append(7);
  ASSERT_TRUE(lease.prepare(1));
  EXPECT_EQ(lease.guess(3), 1);
}

TEST(Guesses, EvictSnapshotsOnlyForTheSlotsThatWerePlannedForThem) {
  Rig rig({.slots = 8, .guesses = 6, .guessSlots = 2}, {.snapshots = SnapshotMode::kManual});
  rig.flood(8);
  Decoding decoding(rig, 0, 5);
  for (int step = 0; step < 5; ++step) {
    ASSERT_TRUE(decoding.lease.prepare(1));
    EXPECT_EQ(decoding.lease.guess(6), 2);
    rig.verify(decoding.request, decoding.lease, {7, 7}, step % 3);
    decoding.request.append(8);
    EXPECT_EQ(rig->usage(0).cached, 5);
  }
}

TEST(Guesses, ScratchAllowsForARewind) {
  // Of 24 tokens in one chunk, pages 0 to 3 are scratch, or 0 to 2 with a rewind of 4. Going on from 20 needs page 3.
  for (const auto& [guesses, reused] : {std::pair(0, 0), std::pair(4, 20)}) {
    Rig rig({.window = 16, .guesses = guesses}, {.swaScratch = true, .snapshots = SnapshotMode::kManual});
    rig.run(tokens(0, 24));
    EXPECT_EQ(rig.probeFork(20), reused);
  }
}

TEST(Manager, SaysWhichUntouchedBlocksComeNext) {
  Rig rig({.global = 16, .keep = 6});
  const auto fresh = [&] {
    const auto [warm, first, count] = rig->freshBlocks(0);
    return std::tuple(warm, first, count);
  };
  EXPECT_EQ(fresh(), std::tuple(0, 0, 6));
  rig.run(tokens(0, 8), {.lookup = LookupPolicy::kBypass});
  EXPECT_EQ(fresh(), std::tuple(2, 2, 4));
  rig.run(tokens(0, 32));
  EXPECT_EQ(fresh(), std::tuple(0, 8, 0));
}

}  // namespace
}  // namespace reprise::testing::rig
