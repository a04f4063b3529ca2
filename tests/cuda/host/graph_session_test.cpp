#include "backends/cuda/graph_session.h"

#include <gmock/gmock.h>

#include <thread>

#include "cuda/host/tally.h"
#include "support/expect_error.h"

namespace reprise::testing {
namespace {

using cuda::DecodeCudaGraphSession;
using cuda::GraphBucket;

class GraphSession : public ::testing::Test, public Tally {
 protected:
  // Whether it gets as far as an open capture.
  bool begin(int batch, int numPages, bool prefetch = false) {
    session->shouldCapture(batch, numPages, 0, prefetch);
    session->shouldCapture(batch, numPages, 0, prefetch);
    return session->shouldCapture(batch, numPages, 0, prefetch) && session->beginCapture(0);
  }

  // Of a step that adds `amount`.
  void capture(int batch, int numPages, int amount, bool prefetch = false) {
    ASSERT_TRUE(begin(batch, numPages, prefetch));
    add(amount);
    session->endCapture();
  }

  std::unique_ptr<DecodeCudaGraphSession> session = DecodeCudaGraphSession::tryCreate(stream);
};

TEST_F(GraphSession, IsNullWhereGraphsAreDisabled) {
  EXPECT_NE(session, nullptr);
  EXPECT_EQ(DecodeCudaGraphSession::tryCreate(stream, false), nullptr);
}

TEST_F(GraphSession, PadsTheBatchAndRoundsThePagesUpGeometrically) {
  EXPECT_EQ(GraphBucket::of(1, 1), (GraphBucket{1, 1}));
  EXPECT_EQ(GraphBucket::of(2, 3), (GraphBucket{2, 4}));
  EXPECT_EQ(GraphBucket::of(3, 64), (GraphBucket{4, 64}));
  EXPECT_EQ(GraphBucket::of(9, 65), (GraphBucket{16, 128}));
}

TEST_F(GraphSession, CanReplayJustTheBucketsThatHaveAGraph) {
  EXPECT_FALSE(session->canReplay(4, 8));
  capture(3, 5, 1);
  EXPECT_TRUE(session->canReplay(3, 5));
  EXPECT_TRUE(session->canReplay(4, 8));
  for (const auto [batch, numPages] : {GraphBucket{2, 8}, {5, 8}, {4, 4}, {4, 9}}) {
    EXPECT_FALSE(session->canReplay(batch, numPages));
  }
}

TEST_F(GraphSession, WantsACaptureAtTheThirdStepOfEachBucket) {
  EXPECT_FALSE(session->shouldCapture(1, 4, 0));
  EXPECT_FALSE(session->shouldCapture(2, 4, 0));
  EXPECT_FALSE(session->shouldCapture(1, 3, 0));
  EXPECT_FALSE(session->shouldCapture(2, 4, 0));
  EXPECT_TRUE(session->shouldCapture(1, 4, 0));
  ASSERT_TRUE(session->beginCapture(0));
  add(1);
  session->endCapture();
  EXPECT_FALSE(session->shouldCapture(1, 4, 0));
  EXPECT_TRUE(session->shouldCapture(2, 4, 0));
}

TEST_F(GraphSession, SaysWhetherACaptureBegan) {
  EXPECT_FALSE(session->beginCapture(0)) << "no bucket wants one";
  for (int step = 0; step < 3; ++step) session->shouldCapture(1, 1, 0);
  EXPECT_FALSE(session->beginCapture(1)) << "it is another device's";
  EXPECT_TRUE(session->beginCapture(0));
  EXPECT_FALSE(session->beginCapture(0)) << "one is open";
}

TEST_F(GraphSession, EndsNothingWhereNoCaptureIsOpen) {
  session->endCapture();
  EXPECT_EQ(session->capturedBatch(), -1);
  capture(1, 1, 1);
  session->endCapture();
  session->replay(0);
  EXPECT_EQ(total(), 1);
}

TEST_F(GraphSession, RunsNoKernelWhileCapturing) {
  capture(1, 1, 3);
  EXPECT_EQ(total(), 0);
  session->replay(0);
  EXPECT_EQ(total(), 3);
  session->replay(0);
  EXPECT_EQ(total(), 6);
}

TEST_F(GraphSession, ReplaysOnInputsThatAreRewrittenInPlace) {
  capture(1, 1, 1);
  session->replay(0);
  setUnit(10);
  session->replay(0);
  EXPECT_EQ(total(), 11);
}

TEST_F(GraphSession, ThrowsOnReplayWithoutAGraph) {
  EXPECT_THAT([&] { session->replay(3); }, failsWith(ErrorKind::kInternal, "rank 3", "no graph"));
  capture(1, 1, 1);
  ASSERT_FALSE(session->canReplay(2, 1));
  EXPECT_THAT([&] { session->replay(0); }, failsWith(ErrorKind::kInternal, "no graph"));
}

TEST_F(GraphSession, TellsOfTheLatestCapture) {
  EXPECT_EQ(session->capturedBatch(), -1);
  EXPECT_EQ(session->capturedNumPages(), -1);
  EXPECT_EQ(session->lastCaptureMs(), 0);
  capture(8, 2, 1);
  ASSERT_TRUE(begin(3, 9));
  add(1);
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  session->endCapture();
  ASSERT_TRUE(session->canReplay(8, 2));
  EXPECT_EQ(session->capturedBatch(), 4);
  EXPECT_EQ(session->capturedNumPages(), 16);
  EXPECT_GE(session->lastCaptureMs(), 3);
}

TEST_F(GraphSession, ClosesAnyNumberOfTimesEvenDuringACapture) {
  capture(1, 1, 1);
  ASSERT_TRUE(begin(2, 1));
  session->close();
  session->close();
  EXPECT_FALSE(session->canReplay(1, 1));
  EXPECT_FALSE(begin(1, 1));
  add(2);
  EXPECT_EQ(total(), 2);
}

TEST_F(GraphSession, ClosesWhenItIsDestroyed) {
  ASSERT_TRUE(begin(1, 1));
  session.reset();
  add(2);
  EXPECT_EQ(total(), 2);
}

TEST_F(GraphSession, LeavesTheStreamUsableAfterAFailedCaptureAndNeverTriesThatBucketAgain) {
  ASSERT_TRUE(begin(1, 1));
  add(1);
  EXPECT_THROW(stream.synchronize(), Error);
  session->endCapture();
  EXPECT_FALSE(session->canReplay(1, 1));
  EXPECT_EQ(session->capturedBatch(), -1);
  add(2);
  EXPECT_EQ(total(), 2);
  for (int step = 0; step < 9; ++step) EXPECT_FALSE(session->shouldCapture(1, 1, 0));
  capture(1, 2, 4);
  session->replay(0);
  EXPECT_EQ(total(), 6);
}

TEST_F(GraphSession, KeepsReplayingItsGraphAfterAPrefetch) {
  capture(1, 1, 1);
  capture(1, 2, 5, true);
  session->replay(0);
  EXPECT_EQ(total(), 1);
  ASSERT_TRUE(session->canReplay(1, 2));
  session->replay(0);
  EXPECT_EQ(total(), 6);
}

TEST_F(GraphSession, DropsTheGraphThatWasUsedLongestAgo) {
  session = DecodeCudaGraphSession::tryCreate(stream, true, 2);
  capture(1, 1, 1);
  capture(1, 2, 2);
  ASSERT_TRUE(session->canReplay(1, 1));
  session->replay(0);
  capture(1, 4, 4);
  EXPECT_TRUE(session->canReplay(1, 1));
  EXPECT_FALSE(session->canReplay(1, 2));
  EXPECT_TRUE(session->canReplay(1, 4));
  capture(1, 2, 2);
  EXPECT_FALSE(session->canReplay(1, 1));
}

TEST_F(GraphSession, CapturesWhileAnotherThreadAllocatesAndWaits) {
  ASSERT_TRUE(begin(1, 1));
  add(1);
  std::unique_ptr<Tally> lane;
  std::thread([&] {
    lane = std::make_unique<Tally>();
    lane->add(7);
    EXPECT_EQ(lane->total(), 7);
  }).join();
  session->endCapture();
  session->replay(0);
  EXPECT_EQ(total(), 1);
}

}  // namespace
}  // namespace reprise::testing
