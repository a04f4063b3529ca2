// The expected answers are those of LLMInferenceRuntime.
#include "api/llm_runner.h"

#include <gmock/gmock.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "api/allocation_counter.h"
#include "api/generator.h"
#include "api/tiny_model.h"
#include "base/system.h"
#include "pipeline/memory.h"
#include "pipeline/watched_stage.h"
#include "support/expect_error.h"

namespace reprise::pipeline {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr int kLength = 24;
constexpr const char* kGreedy =
    R"({"temperature": 0, "ignore_eos": true, "max_generate_length": 24, "system": "Be brief."})";

Message said(const char* role, const std::string& text) { return {role, {{"text", text}}}; }

std::string answerOf(const std::string& model, std::vector<Message> messages, int length = kLength) {
  reprise::testing::Request request = reprise::testing::greedy(length);
  request.messages = std::move(messages);
  return LLMInferenceRuntime(model).submit(request).result().outputText;
}

class Idle : public IStage {
  StageStatus step(StageExecContext& /*ctx*/) override { return StageStatus::kDone; }
};

class LlmRunner : public ::testing::Test {
 protected:
  struct Answer {
    Result result;
    std::string text;
    Json report;
  };
  using Fields = std::map<std::string, std::string>;

  Pipeline& load(const std::string& path, const std::string& config = kGreedy) {
    PipelineConfig single = singleStage("llm", path, config);
    single.stages[0].maxBatch = 3;
    single.stages[0].maxSeq = 2048;
    return pipeline.emplace(single, shared, runners);
  }

  std::vector<Answer> askAll(const std::vector<Fields>& all) {
    std::deque<StreamChannel> sinks;
    std::vector<RequestId> ids;
    for (const Fields& fields : all) {
      Request request{.textSink = &sinks.emplace_back()};
      for (const auto& [name, text] : fields) request.payload.bind("request:" + name, textValue(text));
      ids.push_back(pipeline->submit(request));
    }
    pipeline->run();
    std::vector<Answer> answers;
    for (size_t index = 0; index < ids.size(); ++index) {
      const Result result = pipeline->take(ids[index]);
      answers.push_back({result, std::string(sinks[index].read().text()), result.diagnostics()["llm"]});
    }
    return answers;
  }
  Answer ask(const Fields& fields) { return askAll({fields}).front(); }

  // What a stage's own thread allocates inside its steps.
  void countAllocationsOf(const char* runner) {
    runners = watching({runner}, [this](const auto& members, auto& statuses, IStage& inner) {
      const int64_t before = reprise::testing::allocationsOfThisThread();
      inner.stepCohort(members, statuses);
      allocations += reprise::testing::allocationsOfThisThread() - before;
    });
  }

  const std::string model = reprise::testing::tinyModel("llama");
  SharedResources shared;
  Runners runners = builtinRunners();
  int64_t allocations = 0;
  std::optional<Pipeline> pipeline;
};

TEST_F(LlmRunner, AnswersACohortAsTheRuntimeDoesAndABadMemberFailsAlone) {
  load(model);
  const std::vector<Answer> answers = askAll(
      {{{"text", " Hello"}},
       {{"messages", R"([{"role": "user", "content": 5}])"}},
       {{"messages",
         R"([{"role": "system", "content": "Own."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}])"},
        {"params", R"({"max_generate_length": 7, "speed": 2})"}}});
  EXPECT_EQ(answers[0].text, answerOf(model, {said("system", "Be brief."), said("user", "Hello")}));
  EXPECT_EQ(answers[0].report["usage"]["completion_tokens"], kLength);
  EXPECT_EQ(answers[0].report["finish_reason"], "max-length");
  EXPECT_THAT(answers[1].result.error.value().what(), AllOf(HasSubstr("\"llm\""), HasSubstr("messages[0].content")));
  EXPECT_EQ(answers[2].text, answerOf(model, {said("system", "Own."), said("user", "Hi")}, 7));
}

TEST_F(LlmRunner, SharesItsEngineAndItsCache) {
  const SharedLlm llm = sharedLlmOf(load(model));
  EXPECT_EQ(llm.defaults.system, "Be brief.");
  const GenerationResult direct =
      llm.generator->submit({.messages = {said("system", "Be brief."), said("user", "Hello")}}, llm.defaults.settings)
          .result();
  const Answer staged = ask({{"text", "Hello"}});
  EXPECT_EQ(staged.text, direct.outputText);
  EXPECT_EQ(staged.report["usage"]["prompt_tokens"], direct.inputTokenCount);
  EXPECT_EQ(staged.report["cache"]["reused_tokens"], direct.inputTokenCount - 1);
}

TEST_F(LlmRunner, GivesNoAnswerToSilence) {
  load(model);
  const Answer silent =
      ask({{"text", " \n"},
           {"messages", R"([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}])"}});
  EXPECT_EQ(silent.result.reason, FinishReason::kCompleted);
  EXPECT_EQ(silent.text, "");
  EXPECT_TRUE(silent.report.contains("skipped"));
  EXPECT_EQ(ask({{"text", ""}}).text, "");
  EXPECT_THAT(ask({}).result.error.value().what(), HasSubstr("nothing to answer"));
}

TEST_F(LlmRunner, NeverPassesOnThoughts) {
  const reprise::testing::EditedModel thinker("llama");
  thinker.write("chat_template.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}<think>\n");
  load(thinker.path());
  const Answer answer =
      ask({{"text", "Hello"}, {"params", R"({"separate_reasoning": false, "enable_thinking": true})"}});
  EXPECT_EQ(answer.result.reason, FinishReason::kCompleted);
  EXPECT_EQ(answer.text, "");
  EXPECT_NE(answer.report.value("reasoning_content", ""), "");
}

TEST_F(LlmRunner, AResetDropsTheRequestAndKeepsTheCache) {
  countAllocationsOf("llm");
  load(model);
  const Answer first = ask({{"text", "Hello"}});
  const Answer second = ask({{"text", "Hello"}});
  EXPECT_EQ(second.text, first.text);
  EXPECT_EQ(first.report["cache"]["reused_tokens"], 0);
  EXPECT_EQ(second.report["cache"]["reused_tokens"], first.report["usage"]["prompt_tokens"].get<int>() - 1);
}

TEST_F(LlmRunner, WaitsForAllOfATextThatComesInChunksAndStillAllocatesNothingInAStep) {
  countAllocationsOf("llm");
  load(model).start();
  StreamChannel words(1);
  StreamChannel sink;
  const RequestId id = pipeline->submit({.streams = {{"request:text", &words}}, .textSink = &sink});
  words.write(textValue("Héllo there"));
  words.close();
  pipeline->take(id);
  EXPECT_EQ(sink.read().text(), answerOf(model, {said("system", "Be brief."), said("user", "Héllo there")}));
  EXPECT_EQ(allocations, 0);
}

TEST_F(LlmRunner, ShowsFramesToAVisionModelAndRefusesThemOtherwise) {
  Image image{40, 24, std::vector<uint8_t>(size_t{40} * 24 * 3)};
  for (size_t at = 0; at < image.rgb.size(); ++at) image.rgb[at] = static_cast<uint8_t>(at * 7);
  const auto show = [&](const std::string& path) {
    StreamChannel sink;
    Request request{.textSink = &sink};
    request.payload.bind("request:text", textValue("What?"));
    request.payload.bind("request:image", imageValue(image.rgb, image.width, image.height));
    load(path, R"({"temperature": 0, "ignore_eos": true, "max_generate_length": 24})").start();
    const Result result = pipeline->take(pipeline->submit(request));
    return result.error ? result.error->what() : std::string(sink.read().text());
  };
  const std::string vision = REPRISE_FIXTURES "/vision/qwen3_vl";
  const Message::MessageContent frame{.type = "image", .frame = std::make_shared<const Image>(image)};
  EXPECT_EQ(show(vision), answerOf(vision, {{"user", {frame, {"text", "What?"}}}}));
  EXPECT_THAT(show(model), HasSubstr("image"));
}

TEST_F(LlmRunner, ACancelStopsTheEngine) {
  shared.runtime = {.memoryBytes = reprise::testing::kAmpleMemory, .context = 1'000'000};
  load(model, R"({"ignore_eos": true})").start();
  StreamChannel sink;
  Request request{.textSink = &sink};
  request.payload.bind("request:text", textValue("Hello"));
  const RequestId id = pipeline->submit(request);
  EXPECT_FALSE(sink.read().last());
  pipeline->cancel(id);
  const Result result = pipeline->take(id);
  EXPECT_EQ(result.reason, FinishReason::kCancelled);
  EXPECT_EQ(result.diagnostics()["llm"]["finish_reason"], "cancelled");
}

TEST_F(LlmRunner, RefusesAWrongConfigBeforeLoading) {
  using reprise::testing::failsWith;
  EXPECT_THAT([&] { load("absent", R"({"temprature": 1})"); },
              failsWith(ErrorKind::kInvalidInput, "\"llm\"", "config.temprature"));
  EXPECT_THAT([&] { load("absent", R"({"top_p": 7})"); }, failsWith(ErrorKind::kInvalidInput, "top_p"));
}

TEST_F(LlmRunner, TwoModelsShareWhatTheOtherStagesLeaveOfTheLimit) {
  constexpr uint64_t kClaim = uint64_t{1} << 30;
  constexpr uint64_t kLeft = uint64_t{200} << 20;
  const uint64_t limit = shared.runtime.memoryBytes = residentBytes() + kClaim + kLeft;
  std::vector<uint64_t> claimed;
  runners["llm"].create = [&, create = runners["llm"].create](const StageInitContext& init) {
    std::unique_ptr<IStage> stage = create(init);
    claimed.push_back(claimedBytes(shared));
    return stage;
  };
  runners["last"].create = [&](const StageInitContext& init) {
    init.shared->claimMemory(kClaim);
    claimed.push_back(claimedBytes(shared));
    return std::make_unique<Idle>();
  };
  PipelineConfig config = singleStage("llm", model);
  config.stages[0].maxSeq = 256;
  config.stages.push_back(StageConfig(config.stages[0]));
  config.stages[1].id = "second";
  config.stages.push_back({.id = "last", .runner = "last"});
  pipeline.emplace(config, shared, runners);
  ASSERT_EQ(claimed.size(), 3);
  EXPECT_LE(claimed[1] - claimed[0], (limit - claimed[0]) / 2);
  EXPECT_GT(claimed[2], claimed[1]);
  EXPECT_LE(claimed[2], limit);

  shared = {.runtime = {.memoryBytes = residentBytes() + kClaim + (uint64_t{16} << 20)}};
  config.stages[0].maxSeq = 1'000'000;
  EXPECT_THAT([&] { Pipeline(config, shared, runners); },
              reprise::testing::failsWith(ErrorKind::kCapacity, "\"llm\"", "--memory"));
}

TEST_F(LlmRunner, AllocatesNothingInAStep) {
  countAllocationsOf("llm");
  load(model, R"({"ignore_eos": true, "max_generate_length": 1500})");
  EXPECT_GT(ask({{"text", "Hello"}}).text.size(), 1000);
  EXPECT_EQ(allocations, 0);
}

using RealPiperRunner = LlmRunner;

TEST_F(RealPiperRunner, AllocatesNothingInAStep) {
  if (!runners.contains("piper")) GTEST_SKIP() << "this build has no piper runner";
  countAllocationsOf("piper");
  try {
    pipeline.emplace(singleStage("piper", "rhasspy/piper-voices", R"({"voice": "en_US-ljspeech-medium"})"), shared,
                     runners);
  } catch (const Error& error) {
    GTEST_SKIP() << "cannot get the voice: " << error.what();
  }
  StreamChannel sink;
  Request request{.audioSink = &sink};
  request.payload.bind("request:text",
                       textValue("One sentence that is longer than a channel of audio holds. And one more."));
  pipeline->start();
  EXPECT_EQ(pipeline->take(pipeline->submit(request)).reason, FinishReason::kCompleted);
  EXPECT_GT(sink.read().samples().size(), 3 * 22050);
  EXPECT_EQ(allocations, 0);
}

}  // namespace
}  // namespace reprise::pipeline
