// What a stage may rely on, method by method and type by type.
#include <gmock/gmock.h>

#include <atomic>
#include <stdexcept>
#include <thread>

#include "pipeline/rig.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::pipeline::testing {
namespace {

using ::reprise::testing::failsWith;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(StageCalls, ComeInTheOrderOfTheContract) {
  Rig rig;
  const Script& only = rig.addLast("only");
  Asking asking;
  EXPECT_EQ(rig.run(asking.request).reason, FinishReason::kCompleted);
  EXPECT_EQ(asking.answer(), "hello");
  EXPECT_THAT(only.calls, ElementsAre("preallocate", "admit 1", "prepare 1", "step 1", "finish 1 completed",
                                      "diagnostics 1", "reset"));
}

TEST(StageInit, GetsItsConfigArtifactSizesAndTheCallersResources) {
  const reprise::testing::TempDir folder;
  folder.write("weights/file", "");
  Rig rig;
  rig.folder = folder.path();
  rig.shared.streams[3] = &rig;
  Script& only = rig.addLast("only", "request:text", 3);
  only.config.artifact = "weights";
  only.config.config = R"({"gain": 2})";
  only.config.maxBatch = 3;
  only.config.maxSeq = 77;
  int inits = 0;
  only.init = [&](const StageInitContext& init) {
    ++inits;
    EXPECT_EQ(init.config.at("gain"), 2);
    EXPECT_EQ(init.artifactDir, folder.path() / "weights");
    EXPECT_EQ(init.shared, &rig.shared);
    EXPECT_EQ(init.stream, &rig);
    EXPECT_EQ(init.maxBatch, 3);
    EXPECT_EQ(init.maxSeq, 77);
  };
  Stream seen = nullptr;
  only.prepare = [&](Context& ctx) { seen = ctx.stream; };
  Asking first;
  Asking second;
  rig.runAll({first.request, second.request});
  EXPECT_EQ(inits, 1);
  EXPECT_THAT(only.callsOf("preallocate"), ElementsAre("preallocate"));
  EXPECT_EQ(seen, &rig);
}

TEST(Outputs, AreWantedOnlyWhereAStageOrASinkTakesThem) {
  Rig rig;
  Script& first = rig.add("first");
  first.config.emits.push_back({.id = "spare", .kind = PortKind::kHidden, .terminal = true});
  Script& last = rig.addLast("last", "first:out");
  std::vector<bool> wanted;
  first.prepare = last.prepare = [&](Context& ctx) {
    for (const char* name : {"out", "spare"}) wanted.push_back(ctx.out.wanted(name));
  };
  Asking asking;
  rig.run(asking.request);
  EXPECT_THAT(wanted, ElementsAre(true, false, true, false));
}

TEST(Admit, RefusesWithItsReasonBeforeAnyStageWorks) {
  Rig rig;
  const Script& first = rig.add("first");
  Script& picky = rig.addLast("picky", "first:out", 1);
  picky.admit = [](const Context& ctx, std::string& reason) {
    reason = "too rude";
    return ctx.slot.payload.at("request:text").text() != "rude";
  };
  Asking rude("rude");
  Asking kind("kind");
  const std::vector<Result> results = rig.runAll({rude.request, kind.request});
  EXPECT_EQ(results[0].reason, FinishReason::kFailed);
  EXPECT_THAT(errorOf(results[0]), AllOf(HasSubstr("\"picky\""), HasSubstr("too rude")));
  EXPECT_EQ(results[0].error->kind(), ErrorKind::kInvalidInput);
  EXPECT_EQ(kind.answer(), "kind");
  EXPECT_THAT(first.callsOf("prepare"), ElementsAre("prepare 2"));
  EXPECT_THAT(first.callsOf("finish"), ElementsAre("finish 2 completed"));
}

TEST(Prepare, WaitsUntilItsInputsArePublished) {
  Rig rig;
  Script& slow = rig.add("slow");
  slow.config.emits[0].transport = Transport::kHostValue;
  int steps = 0;
  slow.step = [&](Context& ctx) {
    ctx.out.send("out", textValue("ab"));
    return ++steps < 3 ? StageStatus::kMore : StageStatus::kDone;
  };
  std::string seen;
  rig.addLast("last", "slow:out").prepare = [&](Context& ctx) { seen = ctx.in.at("in").text(); };
  Asking asking;
  rig.run(asking.request);
  EXPECT_EQ(seen, "ababab");
}

TEST(Prepare, WaitsForTheFirstRowsOfAValueThatIsBoundEmpty) {
  Rig rig;
  Script& slow = rig.add("slow");
  slow.config.emits[0].transport = Transport::kHostValue;
  slow.step = [rows = 0](Context& ctx) mutable {
    PortValue soFar = textValue("ab").slice(0, rows);
    soFar.complete = false;
    ctx.out.bind("out", soFar);
    return ++rows < 3 ? StageStatus::kMore : StageStatus::kDone;
  };
  std::string seen;
  rig.addLast("last", "slow:out").prepare = [&](Context& ctx) { seen = ctx.in.at("in").text(); };
  Asking asking;
  rig.run(asking.request);
  EXPECT_EQ(seen, "a");
}

TEST(Prepare, WaitsForAllOfJsonAndOfAnInputThatItsRunnerNeedsWhole) {
  constexpr size_t kPiece = 3000;  // two of these fill a channel
  const std::string text(3 * kPiece, 'a');
  for (const Transport transport : {Transport::kChunkStream, Transport::kHostValue}) {
    for (const Runner::Port& port : {Runner::Port{.name = "in", .whole = true}, {"in", PortKind::kRequest}}) {
      Rig rig;
      Script& slow = rig.add("slow");
      slow.config.emits[0].transport = transport;
      slow.step = [&, rows = size_t{0}](Context& ctx) mutable {
        PortValue soFar = textValue(std::string_view(text).substr(0, rows += kPiece));
        soFar.complete = false;
        ctx.out.bind("out", soFar);
        return rows < text.size() ? StageStatus::kMore : StageStatus::kDone;
      };
      Script& last = rig.addLast("last", "slow:out");
      last.ports = {port};
      PortValue seen;
      last.prepare = [&](Context& ctx) { seen = ctx.in.at("in"); };
      Asking asking;
      EXPECT_EQ(errorOf(rig.run(asking.request)), "");
      EXPECT_EQ(seen.bytes(), text.size());
      EXPECT_TRUE(seen.complete);
    }
  }
}

TEST(Prepare, AThrowFailsThatRequestAlone) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.maxBatch = 2;
  only.prepare = [](Context& ctx) {
    if (ctx.in.at("in").text() == "bad") throw Error(ErrorKind::kUnsupported, "not that");
  };
  Asking bad("bad");
  Asking good("good");
  const std::vector<Result> results = rig.runAll({bad.request, good.request});
  EXPECT_EQ(errorOf(results[0]), "stage \"only\": not that");
  EXPECT_EQ(results[0].error->kind(), ErrorKind::kUnsupported);
  EXPECT_EQ(good.answer(), "good");
  EXPECT_THAT(only.callsOf("finish"), ElementsAre("finish 1 failed", "finish 2 completed"));
}

TEST(StepCohort, GetsAllReadyMembersAndGivesEachItsOwnStatus) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.maxBatch = 3;
  std::vector<std::vector<int>> cohorts;
  only.stepCohort = [&](const Cohort& members, std::vector<StageStatus>& statuses) {
    std::vector<int>& slots = cohorts.emplace_back();
    for (const Context* member : members) slots.push_back(member->slot.batchSlot);
    statuses = {StageStatus::kDone};
    if (cohorts.size() == 1) statuses = {StageStatus::kDone, StageStatus::kMore, StageStatus::kFailed};
  };
  std::array<Asking, 3> askings;
  const std::vector<Result> results = rig.runAll({askings[0].request, askings[1].request, askings[2].request});
  EXPECT_THAT(cohorts, ElementsAre(ElementsAre(0, 1, 2), ElementsAre(1)));
  EXPECT_EQ(results[0].reason, FinishReason::kCompleted);
  EXPECT_EQ(results[1].reason, FinishReason::kCompleted);
  EXPECT_EQ(results[2].reason, FinishReason::kFailed);
  EXPECT_THAT(errorOf(results[2]), HasSubstr("\"only\""));
}

TEST(StepCohort, ByDefaultServesOneMemberAndRefusesMore) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.batches = false;
  only.config.maxBatch = 2;
  std::array<Asking, 3> askings;
  for (const Result& result : rig.runAll({askings[0].request, askings[1].request})) {
    EXPECT_THAT(errorOf(result), AllOf(HasSubstr("max_batch"), HasSubstr("stepCohort")));
  }
  rig.run(askings[2].request);
  EXPECT_EQ(askings[2].answer(), "hello");
}

TEST(StepCohort, AThrowFailsEveryMember) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.maxBatch = 2;
  only.stepCohort = [](const Cohort&, std::vector<StageStatus>&) { throw 42; };
  std::array<Asking, 2> askings;
  rig.runAll({askings[0].request, askings[1].request});
  EXPECT_THAT(only.callsOf("finish"), ElementsAre("finish 1 failed", "finish 2 failed"));
}

TEST(StepCohort, InTurnFailsOnlyTheMemberThatThrowsAndGivesItsCause) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.maxBatch = 2;
  only.step = [](Context& ctx) {
    if (ctx.in.at("in").text() == "bad") throw Error(ErrorKind::kCapacity, "too long");
    return relay(ctx);
  };
  Asking bad("bad");
  Asking good("good");
  const std::vector<Result> results = rig.runAll({bad.request, good.request});
  EXPECT_EQ(errorOf(results[0]), "stage \"only\": too long");
  EXPECT_EQ(results[0].error->kind(), ErrorKind::kCapacity);
  EXPECT_EQ(good.answer(), "good");
  EXPECT_THAT(only.callsOf("finish"), ElementsAre("finish 1 failed", "finish 2 completed"));
}

TEST(Finish, RunsOnceOnEveryActiveStageWhateverTheReason) {
  Rig rig;
  const Script& first = rig.add("first");
  Script& middle = rig.add("middle", "first:out");
  const Script& last = rig.addLast("last", "middle:out", 1);
  const Script& idle = rig.add("idle");
  middle.step = [](Context& ctx) {
    if (ctx.slot.requestId == 2) throw std::runtime_error("broken");
    if (ctx.slot.requestId == 1) return relay(ctx);
    ctx.slot.abandon.request();
    return StageStatus::kMore;
  };
  std::array<Asking, 3> askings;
  rig.runAll({askings[0].request, askings[1].request, askings[2].request});
  EXPECT_EQ(first.callsOf("finish").size(), 3);
  for (const Script* script : {&std::as_const(middle), &last}) {
    EXPECT_THAT(script->callsOf("finish"), ElementsAre("finish 1 completed", "finish 2 failed", "finish 3 cancelled"));
  }
  EXPECT_THAT(idle.calls, ElementsAre("preallocate"));
}

TEST(Finish, SendsTheClosingChunk) {
  Rig rig;
  rig.add("first").finish = [](Context& ctx, FinishReason) { ctx.out.send("out", textValue("!")); };
  rig.addLast("last", "first:out", 1).finish = [](Context& ctx, FinishReason) { ctx.out.send("out", textValue("?")); };
  Asking asking;
  rig.run(asking.request);
  const Chunk chunk = asking.sink.read();
  EXPECT_EQ(chunk.text(), "hello!?");
  EXPECT_TRUE(chunk.last());
}

TEST(Finish, AThrowFailsTheRequestAndTheOthersStillFinish) {
  Rig rig;
  rig.add("first").finish = [](Context&, FinishReason) { throw std::runtime_error("late"); };
  const Script& last = rig.addLast("last", "first:out");
  Asking asking;
  EXPECT_EQ(errorOf(rig.run(asking.request)), "stage \"first\": late");
  EXPECT_THAT(last.callsOf("finish"), ElementsAre("finish 1 failed"));
}

TEST(Diagnostics, AreEachRequestsOwnNestedUnderTheStageAndEmptyByDefault) {
  Rig rig;
  Script& first = rig.add("first");
  Script& last = rig.addLast("last", "first:out");
  first.config.maxBatch = last.config.maxBatch = 2;
  last.diagnostics = [](const RequestSlot& slot) { return Json{{"error", {{"id", slot.requestId}}}}; };
  std::array<Asking, 2> askings;
  askings[1].request.trace = true;
  const std::vector<Result> results = rig.runAll({askings[0].request, askings[1].request});
  EXPECT_EQ(results[0].diagnostics().dump(), R"({"first":{},"last":{"error":{"id":1}}})");
  EXPECT_EQ(results[1].diagnostics().dump(), R"({"first":{},"last":{"error":{"id":2}}})");
  EXPECT_EQ(results[0].reason, FinishReason::kCompleted);
}

TEST(Diagnostics, AThrowFailsThatRequestWhichKeepsTheOtherReports) {
  Rig rig;
  rig.add("first").diagnostics = [](const RequestSlot& slot) {
    if (slot.requestId == 1) throw std::runtime_error("no report");
    return slot.requestId == 2 ? Json(7) : Json::object();
  };
  rig.addLast("last", "first:out").diagnostics = [](const RequestSlot&) { return Json{{"kept", true}}; };
  std::array<Asking, 3> askings;
  const std::vector<Result> results = rig.runAll({askings[0].request, askings[1].request, askings[2].request});
  EXPECT_EQ(errorOf(results[0]), "stage \"first\": no report");
  EXPECT_EQ(results[0].diagnostics().dump(), R"({"last":{"kept":true}})");
  EXPECT_THAT(errorOf(results[1]), HasSubstr("must be an object"));
  EXPECT_EQ(results[2].reason, FinishReason::kCompleted);
}

TEST(Reset, WaitsForTheLastMemberToLeave) {
  Rig rig;
  Script& only = rig.addLast("only");
  only.config.maxBatch = 2;
  int steps = 0;
  only.step = [&](Context& ctx) {
    return ctx.slot.requestId == 2 && ++steps < 3 ? StageStatus::kMore : StageStatus::kDone;
  };
  std::array<Asking, 2> askings;
  rig.runAll({askings[0].request, askings[1].request});
  EXPECT_EQ(only.callsOf("reset").size(), 1);
  EXPECT_THAT(Strings(only.calls.end() - 3, only.calls.end()),
              ElementsAre("finish 2 completed", "diagnostics 2", "reset"));
}

TEST(PortValues, ABoundValueIsAViewThatMayGrowAndIsCompleteAtTheEnd) {
  for (const Transport transport : {Transport::kDeviceTensor, Transport::kHostValue, Transport::kChunkStream}) {
    const std::array<float, 6> hidden = {1, 2, 3, 4, 5, 6};
    Rig rig;
    Script& thinker = rig.add("thinker");
    thinker.config.emits = {{.id = "states", .kind = PortKind::kHidden, .transport = transport, .binding = "h"}};
    int64_t rows = 0;
    thinker.step = [&](Context& ctx) {
      ctx.out.bind("h", {hidden.data(), {++rows, 2}, PortKind::kHidden, sizeof(float), false});
      return rows < 3 ? StageStatus::kMore : StageStatus::kDone;
    };
    std::vector<float> seen;
    bool copied = false;
    int blocked = 0;
    rig.addLast("talker", "thinker:states").step = [&](Context& ctx) {
      const PortValue value = ctx.in.at("in");
      EXPECT_EQ(value.shape[1], 2);
      copied |= value.data != hidden.data() + seen.size();
      for (const float number : value.as<float>()) seen.push_back(number);
      ctx.in.consume("in", value.rows());
      blocked += value.complete ? 0 : 1;
      return value.complete ? StageStatus::kDone : StageStatus::kBlocked;
    };
    Asking asking;
    EXPECT_EQ(errorOf(rig.run(asking.request)), "");
    EXPECT_THAT(seen, ElementsAre(1, 2, 3, 4, 5, 6));
    EXPECT_GE(blocked, 2);
    EXPECT_EQ(copied, transport == Transport::kChunkStream);
  }
}

TEST(PortValues, AWrongKindLayoutOrShrinkingFailsTheRequestAndNamesThePort) {
  static constexpr std::array<float, 2> kSamples{};
  const std::vector<std::pair<std::function<void(Context&, int)>, std::string>> cases = {
      {[](Context& ctx, int) { ctx.out.send("out", textValue("a")); }, "\"out\" carries audio, but was given text"},
      {[](Context& ctx, int step) { ctx.out.send("out", audioValue(kSamples, 8000 + step)); }, "rate 8001"},
      {[](Context& ctx, int step) { ctx.out.bind("out", audioValue(kSamples, 1).slice(0, 2 - step)); }, "fewer rows"},
      {[](Context& ctx, int) { ctx.in.consume("in", 6); }, "holds 5"}};
  for (const auto& [act, message] : cases) {
    Rig rig;
    Script& only = rig.addLast("only");
    only.config.emits[0].kind = PortKind::kAudio;
    only.step = [&act = act, step = 0](Context& ctx) mutable {
      act(ctx, step);
      return ++step < 2 ? StageStatus::kMore : StageStatus::kDone;
    };
    Asking asking;
    asking.request.audioSink = &asking.sink;
    EXPECT_THAT(errorOf(rig.run(asking.request)), AllOf(HasSubstr("\"only\""), HasSubstr(message)));
  }
}

TEST(PortBindings, BindFindAtClearAndNames) {
  PortBindings bindings;
  bindings.bind("b", textValue("one"));
  bindings.bind("a", textValue("two"));
  bindings.bind("b", textValue("three"));
  EXPECT_THAT(bindings.names(), ElementsAre("b", "a"));
  EXPECT_EQ(bindings.at("b").text(), "three");
  EXPECT_EQ(bindings.find("c"), nullptr);
  EXPECT_THAT([&] { bindings.at("c"); }, failsWith(ErrorKind::kInvalidInput, "\"c\""));
  bindings.clear();
  EXPECT_THAT(bindings.names(), IsEmpty());
  EXPECT_EQ(bindings.find("a"), nullptr);
}

TEST(JsonInput, IsEmptyWhereAbsentAndNamesAnInputThatIsNoObject) {
  PortBindings in;
  EXPECT_EQ(jsonInput(in, "params").dump(), "{}");
  in.bind("params", jsonValue(R"({"speed": 2})"));
  EXPECT_EQ(jsonInput(in, "params").at("speed"), 2);
  const std::array<float, 1> samples{};
  for (const PortValue& bad : {jsonValue("[1]"), jsonValue("{"), jsonValue(""), audioValue(samples, 1)}) {
    in.bind("params", bad);
    EXPECT_THAT([&] { jsonInput(in, "params"); }, failsWith(ErrorKind::kInvalidInput, "\"params\""));
  }
}

TEST(AbandonToken, WakesOnceAndAtOnceIfTheCancelCameFirst) {
  AbandonToken token;
  int wakes = 0;
  token.onRequest([&] { ++wakes; });
  EXPECT_FALSE(token.requested());
  EXPECT_EQ(wakes, 0);
  token.request();
  token.request();
  EXPECT_TRUE(token.requested());
  EXPECT_EQ(wakes, 1);
  token.onRequest([&] { ++wakes; });
  EXPECT_EQ(wakes, 2);

  token.reset();
  EXPECT_FALSE(token.requested());
  token.onRequest([&] { ++wakes; });
  token.reset();
  token.request();
  EXPECT_EQ(wakes, 2);
}

TEST(AbandonToken, LosesNoWakeInARace) {
  for (int round = 0; round < 200; ++round) {
    AbandonToken token;
    std::atomic<int> wakes = 0;
    std::thread other([&] { token.request(); });
    token.onRequest([&] { ++wakes; });
    other.join();
    ASSERT_EQ(wakes, 1);
  }
}

TEST(RequestSlot, HoldsTheIdTheRouteAndTheCallersOwnMemory) {
  Rig rig;
  rig.add("first");
  Asking asking;
  int checks = 0;
  rig.addLast("last", "first:out").prepare = [&](Context& ctx) {
    ++checks;
    EXPECT_EQ(ctx.slot.requestId, 1);
    EXPECT_EQ(ctx.slot.batchSlot, 0);
    EXPECT_THAT(ctx.slot.route.stages, ElementsAre("first", "last"));
    EXPECT_EQ(ctx.slot.payload.at("request:text").data, asking.text.data());
  };
  rig.run(asking.request);
  EXPECT_EQ(checks, 1);
}

TEST(Sinks, AreNullWithoutATerminalPortOfThatKindAndAChannel) {
  Rig rig;
  std::map<std::string, std::string> seen;
  const auto look = [&](const char* id) {
    return [&seen, id](Context& ctx) {
      seen[id] = std::string(ctx.textSink ? "t" : "") + (ctx.audioSink ? "a" : "") + (ctx.videoSink ? "v" : "");
    };
  };
  rig.add("inner").prepare = look("inner");
  Script& outer = rig.addLast("outer", "inner:out");
  outer.config.emits.push_back({.id = "pcm", .kind = PortKind::kAudio, .terminal = true});
  outer.prepare = look("outer");
  Asking asking;
  StreamChannel video;
  asking.request.videoSink = &video;
  rig.run(asking.request);
  EXPECT_EQ(seen["inner"], "");
  EXPECT_EQ(seen["outer"], "t");
  EXPECT_TRUE(video.read().last());
}

TEST(Sinks, TakeWhatTheStageSendsThemInPlaceOfThePort) {
  Rig rig;
  rig.addLast("only").step = [](Context& ctx) {
    ctx.textSink->send(textValue("direct"));
    return relay(ctx);
  };
  Asking asking;
  rig.run(asking.request);
  EXPECT_EQ(asking.answer(), "direct");
}

TEST(Sinks, FramesLargerThanAChannelLeaveByAnImagePortIntoTheVideoSink) {
  constexpr int kSide = 500;
  Rig rig;
  Script& denoiser = rig.add("denoiser");
  Script& decoder = rig.addLast("decoder", "denoiser:out", 1);
  denoiser.config.emits[0].kind = decoder.config.emits[0].kind = PortKind::kImage;
  denoiser.step = [frame = uint8_t{0}](Context& ctx) mutable {
    ctx.out.send("out", imageValue(std::vector<uint8_t>(size_t{kSide} * kSide * 3, ++frame), kSide, kSide, 24));
    return frame < 4 ? StageStatus::kMore : StageStatus::kDone;
  };
  Asking asking;
  StreamChannel video;
  asking.request.videoSink = &video;
  EXPECT_EQ(errorOf(rig.run(asking.request)), "");
  const Chunk chunk = video.read();
  EXPECT_EQ(chunk.layout.shape, Shape({4, kSide, kSide, 3}));
  EXPECT_EQ(chunk.layout.rate, 24);
  for (int frame = 0; frame < 4; ++frame) EXPECT_EQ(chunk.value().slice(frame, 1).as<uint8_t>().back(), frame + 1);
}

TEST(ToString, GivesTheWordsOfTheFile) {
  const auto all = [](auto... values) { return Strings{toString(values)...}; };
  EXPECT_THAT(all(FinishReason::kCompleted, FinishReason::kCancelled, FinishReason::kFailed),
              ElementsAre("completed", "cancelled", "failed"));
  EXPECT_THAT(all(OnMissing::kFail, OnMissing::kSkip, OnMissing::kPrune), ElementsAre("fail", "skip", "prune"));
  EXPECT_THAT(all(PortKind::kText, PortKind::kEmbeds, PortKind::kHidden, PortKind::kCodec, PortKind::kAudio,
                  PortKind::kImage, PortKind::kRequest),
              ElementsAre("text", "embeds", "hidden", "codec", "audio", "image", "request"));
  EXPECT_THAT(all(StageKind::kHost, StageKind::kEngine, StageKind::kAutoregressive, StageKind::kIterative),
              ElementsAre("host", "engine", "autoregressive", "iterative"));
  EXPECT_THAT(all(StageStatus::kMore, StageStatus::kDone, StageStatus::kBlocked, StageStatus::kFailed),
              ElementsAre("more", "done", "blocked", "failed"));
  EXPECT_THAT(all(Transport::kDeviceTensor, Transport::kHostValue, Transport::kChunkStream),
              ElementsAre("device_tensor", "host_value", "chunk_stream"));
}

}  // namespace
}  // namespace reprise::pipeline::testing
