// Routes, lanes, channels and cancelling.
#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <numeric>
#include <thread>

#include "api/allocation_counter.h"
#include "base/core_turn.h"
#include "base/system.h"
#include "base/utf8.h"
#include "pipeline/rig.h"
#include "support/expect_error.h"

namespace reprise::pipeline::testing {
namespace {

using ::reprise::testing::failsWith;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// The shape of a voice assistant.
class Routes : public ::testing::Test {
 protected:
  Routes() {
    listen.config.inputs[0].onMissing = OnMissing::kPrune;
    think.config.inputs = {{"in", "request:text", OnMissing::kSkip}, {"heard", "listen:out", OnMissing::kSkip}};
    think.config.maxBatch = 4;
    think.step = [](Context& ctx) {
      for (const std::string& name : ctx.in.names()) ctx.out.send("out", textValue(name + ";"));
      return StageStatus::kDone;
    };
    speak.config.emits[0].kind = PortKind::kAudio;
    speak.step = [](Context&) { return StageStatus::kDone; };
  }

  Rig rig;
  Script& listen = rig.add("listen", "request:audio");
  Script& think = rig.addLast("think");
  Script& speak = rig.addLast("speak", "think:out", 1);
  Asking asking;
  StreamChannel audio;
};

TEST_F(Routes, TextAloneRunsNoSpeechStage) {
  EXPECT_THAT(rig.run(asking.request).route.stages, ElementsAre("think"));
  EXPECT_EQ(asking.answer(), "in;");
  EXPECT_THAT(listen.calls, ElementsAre("preallocate"));
  EXPECT_THAT(speak.calls, ElementsAre("preallocate"));
}

TEST_F(Routes, GrowWithTheInputsAndTheSinks) {
  asking.request.payload.bind("request:audio", textValue("sound"));
  asking.request.audioSink = &audio;
  EXPECT_THAT(rig.run(asking.request).route.stages, ElementsAre("listen", "think", "speak"));
  EXPECT_EQ(asking.answer(), "in;heard;");
}

TEST_F(Routes, AMissingFailInputCountsOnlyInsideTheRouteAndIsNamed) {
  speak.config.inputs.push_back({"voice", "request:voice"});
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
  Asking spoken;
  spoken.request.audioSink = &audio;
  EXPECT_THAT(errorOf(rig.run(spoken.request)), AllOf(HasSubstr("lacks request:voice"), HasSubstr("\"speak\"")));
  EXPECT_TRUE(audio.read().last());
}

TEST_F(Routes, AFailInputFromAPrunedStageNamesTheFieldBehindIt) {
  think.config.inputs[1].onMissing = OnMissing::kFail;
  EXPECT_THAT(errorOf(rig.run(asking.request)), HasSubstr("lacks request:audio"));
}

TEST_F(Routes, PruningEveryWantedStageNamesTheField) {
  think.config.inputs[1].onMissing = OnMissing::kPrune;
  EXPECT_THAT(errorOf(rig.run(asking.request)), HasSubstr("lacks request:audio"));
}

TEST_F(Routes, AMalformedRequestEndsWithTheCause) {
  EXPECT_THAT(errorOf(rig.run({})), HasSubstr("no terminal port has a sink"));
  EXPECT_THAT(errorOf(rig.run({.portSinks = {{"listen:out", &audio}}})), HasSubstr("think:out, speak:out"));
  asking.request.payload.bind("audio", textValue(""));
  EXPECT_THAT(errorOf(rig.run(asking.request)), HasSubstr("\"request:audio\""));
}

TEST_F(Routes, OnlyRequestsWithTheSameRouteFormACohort) {
  std::vector<std::vector<RequestId>> cohorts;
  think.stepCohort = [&](const Cohort& members, std::vector<StageStatus>& statuses) {
    std::vector<RequestId>& ids = cohorts.emplace_back();
    for (const Context* member : members) ids.push_back(member->slot.requestId);
    std::ranges::fill(statuses, StageStatus::kDone);
  };
  std::array<Asking, 3> askings;
  askings[1].request.payload.bind("request:audio", textValue("sound"));
  rig.runAll({askings[0].request, askings[1].request, askings[2].request});
  EXPECT_THAT(cohorts, ElementsAre(ElementsAre(1, 3), ElementsAre(2)));
}

TEST_F(Routes, ARequestPassesOneThatWaitsForAStageItDoesNotNeed) {
  speak.step = awaitForever;
  std::array<Asking, 2> spoken;
  for (Asking& one : spoken) one.request = {.payload = one.request.payload, .audioSink = &one.sink};
  Pipeline& pipeline = rig.pipeline();
  pipeline.start();
  const RequestId speaking = pipeline.submit(spoken[0].request);
  const RequestId waiting = pipeline.submit(spoken[1].request);
  EXPECT_EQ(pipeline.take(pipeline.submit(asking.request)).reason, FinishReason::kCompleted);
  EXPECT_FALSE(pipeline.finished(speaking));
  EXPECT_FALSE(pipeline.finished(waiting));
  rig.destroy();
}

TEST(Requests, TakingOneThatNeverRanSkipsFinish) {
  Rig rig;
  const Script& only = rig.addLast("only");
  Asking asking;
  const RequestId id = rig.pipeline().submit(asking.request);
  EXPECT_EQ(rig.pipeline().take(id).reason, FinishReason::kCancelled);
  rig.pipeline().run();
  EXPECT_THAT(only.calls, ElementsAre("preallocate"));
  EXPECT_THAT([&] { rig.pipeline().take(id); }, failsWith(ErrorKind::kNotFound, "no request 1"));
}

TEST(Requests, JoinACohortThatIsRunning) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.maxBatch = 2;
  Signal stepping;
  only.stepCohort = [&](const Cohort& members, std::vector<StageStatus>& statuses) {
    stepping.raise();
    std::ranges::fill(statuses, members.size() == 2 ? StageStatus::kDone : StageStatus::kMore);
  };
  std::array<Asking, 2> askings;
  const RequestId first = rig.pipeline().submit(askings[0].request);
  std::thread runner([&] { rig.pipeline().run(); });
  EXPECT_TRUE(stepping.await());
  const RequestId second = rig.pipeline().submit(askings[1].request);
  runner.join();
  EXPECT_EQ(rig.pipeline().take(first).reason, FinishReason::kCompleted);
  EXPECT_EQ(rig.pipeline().take(second).reason, FinishReason::kCompleted);
}

TEST(Requests, StartInTheirOrderFromALongQueue) {
  constexpr RequestId kCount = 30'000;
  Rig rig;
  Script& only = rig.addLast("only");
  only.logs = false;
  RequestId started = 0;
  only.prepare = [&](Context& ctx) { started += ctx.slot.requestId == started + 1 ? 1 : 0; };
  std::deque<Asking> askings(kCount);
  for (const Asking& asking : askings) (void)rig.pipeline().submit(asking.request);
  rig.pipeline().run();
  EXPECT_EQ(started, kCount);
}

TEST(Requests, TellTheCallerOfNewsAndOfTheirEnd) {
  Rig rig;
  rig.addLast("only");
  Asking asking;
  Signal news;
  asking.request.wake = [&] { news.raise(); };
  rig.pipeline().start();
  const RequestId id = rig.pipeline().submit(asking.request);
  for (int seen = 1; !rig.pipeline().finished(id); ++seen) ASSERT_TRUE(news.await(seen));
  EXPECT_EQ(asking.sink.read(std::chrono::milliseconds(0)).text(), "hello");
}

TEST(Requests, MayNotUseTheSinkOfAnEarlierOne) {
  Rig rig;
  rig.addLast("only");
  Asking asking;
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
  EXPECT_THAT(errorOf(rig.run(asking.request)), AllOf(HasSubstr("only:out is closed"), HasSubstr("new channel")));
}

TEST(Lanes, LetAConsumerRunWhileItsProducerIsInsideAStep) {
  Rig rig;
  Signal heard;
  bool overlapped = false;
  rig.add("think").step = [&, first = true](Context& ctx) mutable {
    ctx.out.send("out", textValue("word"));
    if (std::exchange(first, false)) return StageStatus::kMore;
    overlapped = heard.await();
    return StageStatus::kDone;
  };
  rig.addLast("speak", "think:out", 1).step = [&](Context& ctx) {
    heard.raise();
    return relay(ctx);
  };
  Asking asking;
  rig.run(asking.request);
  EXPECT_TRUE(overlapped);
  EXPECT_EQ(asking.answer(), "wordword");
}

TEST(Lanes, TakeTurnsOnTheCores) {
  Rig rig;
  std::atomic<int> computing = 0;
  std::atomic<int> turns = 0;
  const auto compute = [&, steps = 0](Context&) mutable {
    rig.shared.withCores([&] {
      EXPECT_EQ(++computing, 1);
      EXPECT_EQ(CoreTurn::freeCores(), 0);
      std::this_thread::yield();
      --computing;
      ++turns;
    });
    return ++steps < 50 ? StageStatus::kMore : StageStatus::kDone;
  };
  rig.addLast("one").step = compute;
  rig.addLast("other", "request:text", 1).step = compute;
  Asking asking;
  rig.run(asking.request);
  EXPECT_EQ(turns, 100);
}

TEST(Channels, ASlowReaderHoldsBackEveryStageBeforeItAndLosesNothing) {
  constexpr size_t kTotal = 300'000;
  // Two stages with 4 KiB before and after each, and the sink.
  constexpr size_t kMostInFlight = 4 * 4096 + 1000;
  std::string text;
  while (text.size() < kTotal) text += std::to_string(text.size()) + "é€😀";
  Rig rig;
  std::atomic<size_t> sent = 0;
  rig.add("first").step = [&](Context& ctx) {
    const std::string_view rest = std::string_view(text).substr(sent, ctx.out.room("out"));
    const std::string_view piece = rest.substr(0, validUtf8Prefix(rest));
    ctx.out.send("out", textValue(piece));
    return (sent += piece.size()) < text.size() ? StageStatus::kMore : StageStatus::kDone;
  };
  rig.addLast("last", "first:out", 1);
  Asking asking;
  StreamChannel sink(1000);
  asking.request.textSink = &sink;
  rig.pipeline().start();
  const RequestId id = rig.pipeline().submit(asking.request);
  std::string received;
  for (bool last = false; !last;) {
    EXPECT_LE(sent, received.size() + kMostInFlight);
    const Chunk chunk = sink.read();
    EXPECT_LE(chunk.text().size(), 1000);
    EXPECT_EQ(validUtf8Prefix(chunk.text()), chunk.text().size());
    received += chunk.text();
    last = chunk.last();
  }
  EXPECT_EQ(errorOf(rig.pipeline().take(id)), "");
  EXPECT_TRUE(received == text);
}

TEST(Channels, AWholeValueNeverRunsOutOfRoom) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.emits[0].transport = Transport::kHostValue;
  only.step = [steps = 0](Context& ctx) mutable {
    ctx.out.send("out", textValue(std::string(ctx.out.room("out"), 'a')));
    return ++steps < 100 ? StageStatus::kMore : StageStatus::kDone;
  };
  Asking asking;
  rig.run(asking.request);
  EXPECT_EQ(asking.answer().size(), 100 * 4096);
}

TEST(Channels, AConsumerThatIsDoneHoldsNobodyBack) {
  Rig rig;
  rig.add("first");
  rig.addLast("last", "first:out").step = [](Context&) { return StageStatus::kDone; };
  Asking asking(std::string(100'000, 'a'));
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
}

TEST(Channels, HoldAWholeStreamForAStageWhoseOtherInputComesAtItsEnd) {
  Rig rig;
  rig.add("thinker");
  rig.add("summary", "thinker:out").config.emits[0].transport = Transport::kHostValue;
  rig.addLast("talker", "thinker:out").config.inputs.push_back({"whole", "summary:out"});
  Asking asking(std::string(100'000, 'a'));
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
  EXPECT_EQ(asking.answer().size(), 100'000);
}

TEST(Channels, AudioArrivesInChunksAndIsWorkedOnBeforeItsEnd) {
  Rig rig;
  rig.addLast("listen", "request:audio").config.emits[0].kind = PortKind::kAudio;
  StreamChannel microphone(4096);
  StreamChannel speaker;
  rig.pipeline().start();
  const RequestId id = rig.pipeline().submit({.streams = {{"request:audio", &microphone}}, .audioSink = &speaker});
  std::vector<float> samples(200'000);
  std::iota(samples.begin(), samples.end(), 0.0F);
  ASSERT_TRUE(microphone.write(audioValue(std::span(samples).first(2), 48000)));
  const Chunk first = speaker.read();
  EXPECT_THAT(first.samples(), ElementsAre(0, 1));
  EXPECT_EQ(first.layout.rate, 48000);
  EXPECT_FALSE(first.last());
  ASSERT_TRUE(microphone.write(audioValue(std::span(samples).subspan(2), 48000)));
  microphone.close();
  EXPECT_EQ(errorOf(rig.pipeline().take(id)), "");
  const Chunk rest = speaker.read();
  EXPECT_TRUE(std::ranges::equal(rest.samples(), std::span(samples).subspan(2)));
  EXPECT_FALSE(microphone.write(audioValue(samples, 48000)));
}

TEST(Channels, PassOnALongStreamThatWasWrittenAhead) {
  std::string text(size_t{32} << 20, 'a');
  for (size_t at = 0; at < text.size(); at += 1000) text[at] = static_cast<char>('0' + at % 7);
  Rig rig;
  rig.addLast("only").logs = false;
  StreamChannel ahead;
  ahead.write(textValue(text));
  ahead.close();
  StreamChannel sink;
  EXPECT_EQ(errorOf(rig.run({.streams = {{"request:text", &ahead}}, .textSink = &sink})), "");
  EXPECT_TRUE(sink.read().text() == text);
}

TEST(Channels, WaitForRowsUnderTheLongestTimeout) {
  StreamChannel channel;
  std::thread writer([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    channel.write(textValue("late"));
  });
  EXPECT_EQ(channel.read(std::chrono::milliseconds::max()).text(), "late");
  writer.join();
}

TEST(Deadlock, FailsTheRequestAndNamesTheBlockedStages) {
  Rig rig;
  rig.add("fine");
  rig.add("flood", "fine:out").step = [](Context& ctx) {
    ctx.out.send("out", textValue(std::string(1000, 'a')));
    return StageStatus::kMore;
  };
  rig.add("deaf", "flood:out", 1).step = [](Context&) { return StageStatus::kBlocked; };
  const Script& starved = rig.addLast("starved", "deaf:out");
  Asking asking;
  EXPECT_THAT(errorOf(rig.run(asking.request)),
              AllOf(HasSubstr("\"flood\" has a full channel"), HasSubstr("\"deaf\" is blocked"),
                    HasSubstr("\"starved\" waits for its inputs"), Not(HasSubstr("\"fine\""))));
  EXPECT_THAT(starved.callsOf("finish"), ElementsAre("finish 1 failed"));
}

TEST(Deadlock, IsNoneWhileAStageAwaitsSomethingOutside) {
  Rig rig;
  Signal waiting;
  std::atomic<bool> arrived = false;
  std::function<void()> wake;
  Script& only = rig.addLast("only");
  only.prepare = [&](Context& ctx) { wake = ctx.wake; };
  only.step = [&](Context& ctx) {
    if (arrived) return relay(ctx);
    waiting.raise();
    return awaitForever(ctx);
  };
  Asking asking;
  std::thread outside([&] {
    waiting.await();
    arrived = true;
    wake();
  });
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
  outside.join();
  EXPECT_THAT(only.callsOf("step"), ElementsAre("step 1", "step 1"));
}

TEST(Lanes, DoNotStepABlockedStageForTheWorkOfOthers) {
  Rig rig;
  Script& waiting = rig.add("waiting");
  std::function<void()> wake;
  bool released = false;
  waiting.step = [&](Context& ctx) {
    wake = ctx.wake;
    return released ? StageStatus::kDone : awaitForever(ctx);
  };
  waiting.config.emits[0].terminal = true;
  rig.addLast("busy").step = [&, steps = 0](Context& ctx) mutable {
    ctx.out.send("out", textValue("a"));
    if (++steps < 20) return StageStatus::kMore;
    released = true;
    wake();
    return StageStatus::kDone;
  };
  Asking asking;
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
  EXPECT_EQ(waiting.callsOf("step").size(), 2);
}

TEST(Cancel, ReachesEveryStageWithinOneStepAndUnblocksOneInItsOwnLoop) {
  Rig rig;
  Signal running;
  Signal woken;
  Signal cancelled;
  std::atomic<bool> returned = false;
  std::atomic<int> lateSteps = 0;
  Script& busy = rig.add("busy");
  busy.logs = false;
  busy.step = [&, first = true](Context& ctx) mutable {
    if (std::exchange(first, false)) ctx.out.send("out", textValue("a"));
    lateSteps += returned ? 1 : 0;
    return StageStatus::kMore;
  };
  Script& looping = rig.addLast("looping", "busy:out", 1);
  looping.step = [&](Context& ctx) {
    ctx.slot.abandon.onRequest([&] { woken.raise(); });
    running.raise();
    EXPECT_TRUE(woken.await());
    EXPECT_TRUE(ctx.slot.abandon.requested());
    EXPECT_TRUE(cancelled.await());
    return StageStatus::kMore;
  };
  Asking asking;
  rig.pipeline().start();
  const RequestId id = rig.pipeline().submit(asking.request);
  ASSERT_TRUE(running.await());
  rig.pipeline().cancel(id);
  returned = true;
  cancelled.raise();
  EXPECT_EQ(rig.pipeline().take(id).reason, FinishReason::kCancelled);
  EXPECT_LE(lateSteps, 1);
  EXPECT_THAT(looping.callsOf("step"), ElementsAre("step 1"));
  EXPECT_THAT(looping.callsOf("finish"), ElementsAre("finish 1 cancelled"));
}

TEST(Cancel, ByAStagesOwnTokenIsHeardWhileTheStageIsHeldBack) {
  Rig rig;
  Signal full;
  AbandonToken* token = nullptr;
  Script& only = rig.addLast("only");
  only.prepare = [&](Context& ctx) { token = &ctx.slot.abandon; };
  Asking asking;
  StreamChannel unread(1);
  asking.request.textSink = &unread;
  asking.request.wake = [&] { full.raise(); };
  rig.pipeline().start();
  const RequestId id = rig.pipeline().submit(asking.request);
  ASSERT_TRUE(full.await());
  token->request();
  ASSERT_TRUE(full.await(2));
  EXPECT_EQ(rig.pipeline().take(id).reason, FinishReason::kCancelled);
}

TEST(Cancel, ComesWithThePipelinesEnd) {
  Rig rig;
  Signal prepared;
  Script& only = rig.addLast("only");
  only.prepare = [&](Context&) { prepared.raise(); };
  only.step = awaitForever;
  std::array<Asking, 2> askings;
  rig.pipeline().start();
  for (const Asking& asking : askings) (void)rig.pipeline().submit(asking.request);
  ASSERT_TRUE(prepared.await());
  rig.destroy();
  EXPECT_THAT(only.callsOf("finish"), ElementsAre("finish 1 cancelled"));
  for (Asking& asking : askings) EXPECT_TRUE(asking.sink.read().last());
}

TEST(StepPath, AllocatesNothingEvenWithATrace) {
  constexpr int kSteps = 3000;
  const reprise::testing::AllocationCounter allocations;
  Rig rig;
  Script& first = rig.add("first");
  Script& last = rig.addLast("last", "first:out", 1);
  first.logs = last.logs = false;
  int steps = 0;
  int64_t before = 0;
  int64_t after = 0;
  Signal relayed;
  last.prepare = [&](Context&) { relayed.raise(); };
  first.step = [&](Context& ctx) {
    ctx.out.send("out", textValue("a few bytes"));
    if (++steps == 2 && relayed.await()) before = allocations.count();
    after = allocations.count();
    return steps < kSteps ? StageStatus::kMore : StageStatus::kDone;
  };
  Asking asking;
  StreamChannel sink(1 << 16);
  asking.request.textSink = &sink;
  asking.request.trace = true;
  rig.run(asking.request);
  EXPECT_EQ(after, before);
  EXPECT_GT(allocations.count(), after);
  EXPECT_EQ(sink.read().text().size(), 11 * kSteps);
}

TEST(Report, HoldsTheRouteTheTimesAndTheStepsOfTheTrace) {
  Rig rig;
  rig.add("first").step = [steps = 0](Context& ctx) mutable {
    ctx.out.send("out", textValue("a"));
    return ++steps < 5 ? StageStatus::kMore : StageStatus::kDone;
  };
  rig.addLast("last", "first:out", 2);
  Asking asking;
  asking.request.trace = true;
  const Result result = rig.run(asking.request);
  const Json report = result.report();
  EXPECT_EQ(report["finish_reason"], "completed");
  EXPECT_EQ(report["route"].dump(), R"(["first","last"])");
  const Json& stages = report["timings"]["stages"];
  EXPECT_EQ(stages["first"]["steps"], 5);
  EXPECT_EQ(stages["last"]["lane"], 2);
  EXPECT_LE(stages["first"]["first_output_ms"], stages["last"]["start_ms"]);
  EXPECT_LE(stages["last"]["end_ms"], report["timings"]["total_ms"]);
  const Json events = result.trace()["traceEvents"];
  const auto isStep = [](const Json& event) { return event["name"] == "step" && event["cat"] == "first"; };
  EXPECT_EQ(std::count_if(events.begin(), events.end(), isStep), 5);
}

TEST(Memory, OneLimitCoversTheClaimsOfAllStages) {
  constexpr uint64_t kClaim = uint64_t{1} << 30;
  Rig rig;
  rig.shared.runtime.memoryBytes = residentBytes() + kClaim * 3 / 2;
  const auto claim = [](const StageInitContext& init) { init.shared->claimMemory(kClaim); };
  rig.add("first").init = claim;
  rig.addLast("second", "first:out").init = claim;
  EXPECT_THAT([&] { rig.pipeline(); }, failsWith(ErrorKind::kCapacity, "\"second\"", "--memory"));
}

}  // namespace
}  // namespace reprise::pipeline::testing
