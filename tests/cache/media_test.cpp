#include <gtest/gtest.h>

#include "cache/manager_rig.h"
#include "cache/media_names.h"

namespace reprise::testing::rig {
namespace {

// They differ only in their last word, so no id that is cut from a digest's start could tell them apart.
BlockHash picture(uint64_t number) { return {{1, 2, 3, number}}; }

CacheRequestOptions showing(uint64_t number, int position) { return {.media = {{position, picture(number)}}}; }

TEST(Media, EndReuseAtTheirFirstTokenWhereverThatLiesInAPage) {
  const Tokens prompt = tokens(0, 21);
  for (int position = 0; position < 20; ++position) {
    Rig rig(kDense);
    rig.run(prompt, showing(1, position));
    EXPECT_EQ(rig.probe(prompt), position);
    const CacheExplanation other = rig.run(prompt, showing(2, position));
    EXPECT_EQ(other.reusedTokens, position);
    EXPECT_EQ(describeReason(other),
              position > 0 ? "prompt diverged at token " + std::to_string(position) : "new text");
    EXPECT_EQ(rig.probe(prompt, showing(1, position)), 20);
    EXPECT_EQ(rig.probe(prompt, showing(2, position)), 20);
  }
}

TEST(Media, KeepEveryKindOfStateApartInMemoryAndOnDisk) {
  forEachModel([](const Pools& pools) {
    const TempDir folder;
    const Tokens prompt = tokens(0, 23);
    for (const ReuseSource source : {ReuseSource::kMemory, ReuseSource::kDisk}) {
      Restarted process(folder, pools);
      if (source == ReuseSource::kMemory) process.rig.run(prompt, showing(1, 7));
      EXPECT_LE(process.rig.probe(prompt, showing(2, 7)), 7);
      EXPECT_LE(process.rig.probe(prompt, showing(1, 6)), 6);
      EXPECT_LE(process.rig.probe(prompt), 7);
      const CacheExplanation same =
          process.rig.run(prompt + tokens(source == ReuseSource::kDisk ? 500 : 600, 3), showing(1, 7));
      EXPECT_EQ(same.reusedTokens, 23);
      EXPECT_EQ(same.source, source);
    }
  });
}

TEST(Media, AreToldApartInTheLastPartialPageOnDisk) {
  forEachModel([](const Pools& pools) {
    const TempDir folder;
    Restarted(folder, pools).rig.run(tokens(0, 11), showing(1, 9));
    EXPECT_LE(Restarted(folder, pools).rig.probe(tokens(0, 14), showing(2, 9)), 9);
    EXPECT_EQ(Restarted(folder, pools).rig.probe(tokens(0, 14), showing(1, 9)), 11);
  });
}

TEST(Media, MakeARequestWaitOnlyForAPrefillOfTheSameContent) {
  Rig rig(kDense);
  CacheRequest first = Rig::request(tokens(0, 30), showing(1, 2));
  const CacheLease lease = rig->acquire(first).value();
  EXPECT_TRUE(rig->awaitsPublisher(Rig::request(tokens(0, 30), showing(1, 2))));
  EXPECT_FALSE(rig->awaitsPublisher(Rig::request(tokens(0, 30), showing(2, 2))));
}

TEST(Media, StayApartWhileTheNamesOfEvictedOnesAreLentAgain) {
  Rig rig({.global = 32});
  const Tokens prompt = tokens(0, 10);
  rig.save(prompt, showing(1, 3));
  // Its name is in no node yet, and must be kept all the same.
  CacheRequest running = Rig::request(prompt, showing(2, 3));
  CacheLease lease = rig->acquire(running).value();
  for (int number = 3; number < 700; ++number) ASSERT_EQ(rig.run(prompt, showing(number, 3)).reusedTokens, 3);
  rig.prefill(running, lease);
  lease.finish();
  for (const int number : {1, 2, 699}) EXPECT_EQ(rig.probe(prompt, showing(number, 3)), 9);
}

TEST(MediaNames, LendAgainOnlyTheNamesThatAreUnused) {
  MediaNames names;
  const auto nameOf = [&](uint64_t number) {
    const CacheRequest request = Rig::request({5}, showing(number, 0));
    names.name(request);
    return request.keys()[0];
  };
  const int32_t kept = nameOf(1);
  const int32_t dropped = nameOf(2);
  names.keepOnly({kept});
  EXPECT_EQ(nameOf(3), dropped);
  EXPECT_EQ(nameOf(1), kept);
  EXPECT_LT(nameOf(2), std::min(kept, dropped));
}

}  // namespace
}  // namespace reprise::testing::rig
