#include <deque>
#include <set>

#include "api/allocation_counter.h"
#include "omni/rig.h"
#include "pipeline/watched_stage.h"

namespace reprise::testing::omni {
namespace {

using namespace pipeline;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const StageTiming& timingOf(const Spoken& spoken, std::string_view stage) {
  return *std::ranges::find(spoken.result.stages, stage, &StageTiming::stage);
}

class OmniPipeline : public ::testing::Test {
 protected:
  SharedResources shared_{.runtime = exactRuntime()};
};

TEST_F(OmniPipeline, GivesTheReferencesTextCodesAndWaveformColdAndFromTheCache) {
  Pipeline stages(tinyStages(), shared_);
  for (const char* name : {"text", "audio", "short_audio", "image"}) {
    SCOPED_TRACE(name);
    const Case asked(name);
    const Spoken cold = Call(asked).run(stages);
    expectTheReference(cold, asked);
    EXPECT_EQ(cold.report("talker")["finish_reason"], asked.json["codes"].size() < kMaxFrames ? "end" : "length");
    const Spoken warm = Call(asked).run(stages);
    EXPECT_GT(warm.report("thinker")["cache"]["reused_tokens"], 0);
    EXPECT_EQ(warm.codes, cold.codes);
    EXPECT_LE(largestDifference(warm.wave, cold.wave), 1e-6);
  }
}

TEST_F(OmniPipeline, StreamsTheReferencesChunksAndStartsBeforeTheTalkerEnds) {
  const Case asked("text");
  PipelineConfig config = tinyStages();
  config.stages[2].config = R"({"chunk_frames": 8, "left_context_frames": 3})";
  Call call(asked);
  // The talker goes past its twentieth step only once there is sound, or a minute has gone by.
  int steps = 0;
  Chunk early;
  const auto step = [&](const auto& members, auto& statuses, IStage& inner) {
    inner.stepCohort(members, statuses);
    if (statuses[0] == StageStatus::kMore && ++steps == 20) early = call.sound.read(std::chrono::minutes(1));
  };
  Pipeline stages(config, shared_, watching({"talker"}, step));
  Spoken spoken = call.run(stages);
  EXPECT_FALSE(early.samples().empty());
  EXPECT_LT(timingOf(spoken, "code2wav").firstOutputSeconds, timingOf(spoken, "talker").endSeconds);
  EXPECT_NE(timingOf(spoken, "code2wav").lane, timingOf(spoken, "talker").lane);
  spoken.wave.insert(spoken.wave.begin(), early.samples().begin(), early.samples().end());
  EXPECT_LE(largestDifference(spoken.wave, asked.tensor("small_chunks")), 1e-3);
}

// The stage waits until all four are there and have their whole text, so that they cannot miss each other.
WatchedStage::Step inFours() {
  return [started = false](const auto& members, auto& statuses, IStage& inner) mutable {
    const auto hasText = [](StageExecContext* ctx) { return ctx->in.at("tokens").complete; };
    started = started || std::ranges::count_if(members, hasText) == 4;
    if (started) return inner.stepCohort(members, statuses);
    std::ranges::fill(statuses, StageStatus::kMore);
  };
}

TEST_F(OmniPipeline, ACohortOfFourEqualsFourSingleRuns) {
  const std::vector<Case> cases = {Case("text"), Case("audio"), Case("short_audio"), Case("image")};
  for (const auto weights : {WeightPrecision::kStored, WeightPrecision::kQ8, WeightPrecision::kQ4}) {
    shared_.runtime.weights = weights;
    const bool exact = weights == WeightPrecision::kStored;
    const Json changes = exact ? Json::object() : Json{{"talker_temperature", 0.9}, {"sampling_seed", 7}};
    Pipeline together(tinyStages(4), shared_, watching({"talker"}, inFours()));
    Pipeline alone(tinyStages(), shared_);
    std::deque<Call> calls;
    std::vector<RequestId> ids;
    ids.reserve(cases.size());
    for (const Case& asked : cases) ids.push_back(together.submit(calls.emplace_back(asked, changes).request));
    together.run();
    int largest = 0;
    for (size_t index = 0; index < cases.size(); ++index) {
      const Spoken member = calls[index].take(together, ids[index]);
      const Spoken single = Call(cases[index], changes).run(alone);
      if (exact) expectTheReference(member, cases[index]);
      EXPECT_EQ(member.text, single.text);
      EXPECT_EQ(member.codes, single.codes);
      EXPECT_EQ(member.wave, single.wave);
      largest = std::max<int>(largest, member.report("talker")["largest_cohort"]);
    }
    EXPECT_GE(largest, exact ? 4 : 2);
  }
}

TEST_F(OmniPipeline, TextAloneRunsNeitherTalkerNorVocoderAndReusesItsClip) {
  const Case asked("audio");
  Pipeline stages(tinyStages(), shared_);
  Call(asked).run(stages);
  const Spoken written = Call(asked, Json::object(), false).run(stages);
  EXPECT_THAT(written.result.route.stages, ElementsAre("thinker"));
  EXPECT_EQ(written.text, asked.text());
  EXPECT_GE(written.report("thinker")["cache"]["reused_tokens"], asked.ids("tokens").size() - 4);
}

TEST_F(OmniPipeline, SamplesByTheSeed) {
  const Case asked("audio");
  Pipeline stages(tinyStages(), shared_);
  const auto codes = [&](const Json& seed) {
    return Call(asked, {{"talker_temperature", 0.9}, {"sampling_seed", seed}}).run(stages).codes;
  };
  EXPECT_EQ(codes(1), codes(1));
  const std::set<std::vector<int32_t>> kinds = {codes(1), codes(2), codes(nullptr), codes(nullptr), asked.codes()};
  EXPECT_GE(kinds.size(), 4);  // two without a seed may both end at once
  for (const auto& kind : kinds) EXPECT_THAT(kind, ::testing::Each(::testing::Lt(40)));
}

TEST_F(OmniPipeline, TheStepsOfThinkerAndTalkerAllocateNothing) {
  int64_t allocations = 0;
  const auto step = [&](const auto& members, auto& statuses, IStage& inner) {
    const int64_t before = allocationsOfThisThread();
    inner.stepCohort(members, statuses);
    allocations += allocationsOfThisThread() - before;
  };
  Pipeline stages(tinyStages(), shared_, watching({"llm", "talker"}, step));
  EXPECT_FALSE(Call(Case("audio"), {{"talker_temperature", 0.9}, {"sampling_seed", 1}}).run(stages).wave.empty());
  EXPECT_EQ(allocations, 0);
}

TEST_F(OmniPipeline, ACancelStopsTheTalkerAndLeavesNoTrace) {
  const Case asked("audio");
  int steps = 0;
  const auto step = [&](const auto& members, auto& statuses, IStage& inner) {
    inner.stepCohort(members, statuses);
    if (statuses[0] == StageStatus::kMore && ++steps == 6) members[0]->slot.abandon.request();
  };
  Pipeline stages(tinyStages(), shared_, watching({"talker"}, step));
  const Spoken cut = Call(asked).run(stages);
  EXPECT_EQ(cut.result.reason, pipeline::FinishReason::kCancelled);
  EXPECT_EQ(cut.report("talker")["frames"], 5);
  expectTheReference(Call(asked).run(stages), asked);
}

TEST_F(OmniPipeline, AnAnswerWithNoTextIsSilent) {
  Pipeline stages(tinyStages(), shared_);
  const Spoken ended = Call(Case("text"), {{"logit_bias", {{"2", 100}}}}).run(stages);
  Call blank(Case("text"));
  blank.request.payload.bind("request:text", textValue(" "));
  for (const Spoken& spoken : {ended, blank.run(stages)}) {
    EXPECT_EQ(spoken.result.reason, pipeline::FinishReason::kCompleted);
    EXPECT_EQ(spoken.report("talker")["finish_reason"], "no_text");
    EXPECT_TRUE(spoken.wave.empty());
  }
}

TEST_F(OmniPipeline, RefusesWhatItCannotSpeak) {
  PipelineConfig config = tinyStages();
  config.stages[1].maxSeq = 50;
  Pipeline stages(config, shared_);
  const auto refusal = [&](const char* name, const Json& changes) {
    const std::optional<Error> error = Call(Case(name), changes).run(stages).result.error;
    return error ? std::string(error->what()) : "";
  };
  EXPECT_THAT(refusal("text", {{"speaker", "Bob"}}), HasSubstr("\"bob\", but the model's are aiden, chelsie, ethan"));
  EXPECT_THAT(refusal("text", {{"talker_top_p", 2}}), HasSubstr("talker_top_p is 2"));
  EXPECT_THAT(refusal("text", {{"talker_max_frames", 0}}), HasSubstr("talker_max_frames must be at least 1"));
  EXPECT_THAT(refusal("text", {{"add_generation_prompt", false}}), HasSubstr("opening the assistant's turn"));
  EXPECT_THAT(refusal("image", Json::object()), HasSubstr("has room for 37 before its speech"));

  const Spoken full = Call(Case("text"), {{"speaker", nullptr}, {"voice", "Ethan"}}).run(stages);
  EXPECT_EQ(full.report("talker")["finish_reason"], "length");
  const std::vector<int32_t> expected = Case("text").codes();
  ASSERT_LT(full.codes.size(), expected.size());
  EXPECT_TRUE(std::equal(full.codes.begin(), full.codes.end(), expected.begin()));
}

// The talker alone, on the reference's own prompt, hidden states and answer.
TEST_F(OmniPipeline, TheTalkerGivesTheReferencesCodesForAConversation) {
  const Case asked("mixed");
  const Json& places = asked.json["positions"];
  const std::vector<int32_t> tokens = asked.ids("tokens");
  const Json ids = readJsonObject(fixture("tiny") / "config.json")["thinker_config"];
  std::vector<int32_t> prompt;
  for (size_t at = 0; at < tokens.size(); ++at) {
    const bool isMedia = tokens[at] == ids["image_token_id"] || tokens[at] == ids["audio_token_id"];
    prompt.insert(prompt.end(), {tokens[at], places[0][at], places[1][at], places[2][at], isMedia ? 1 : 0});
  }
  const std::vector<float> hidden = asked.tensor("hidden");
  const std::vector<int32_t> answer = asked.ids("answer");
  const std::string params = asked.params().dump();
  StreamChannel codes;
  pipeline::Request request{.portSinks = {{"talker:codes", &codes}}};
  request.payload.bind("request:prompt", {prompt.data(), {std::ssize(tokens), 5}, PortKind::kCodec, 4});
  request.payload.bind("request:hidden", {hidden.data(), {std::ssize(hidden) / 96, 96}, PortKind::kHidden, 4});
  request.payload.bind("request:tokens", {answer.data(), {std::ssize(answer) - 1}, PortKind::kCodec, 4});
  request.payload.bind("request:params", jsonValue(params));
  Pipeline talker(singleStage("talker", fixture("tiny")), shared_);
  const RequestId id = talker.submit(request);
  talker.run();
  ASSERT_FALSE(talker.take(id).error);
  const Chunk frames = codes.read();
  EXPECT_EQ(frames.layout.shape[1], kCodesPerFrame);
  EXPECT_TRUE(std::ranges::equal(frames.value().as<int32_t>(), asked.codes()));
}

}  // namespace
}  // namespace reprise::testing::omni
