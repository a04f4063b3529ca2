#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/allocation_counter.h"
#include "formats/json.h"
#include "pipeline/runners/whisper.h"
#include "pipeline/watched_stage.h"
#include "support/expect_error.h"
#include "support/speech_fixtures.h"

namespace reprise::pipeline {
namespace {

using ::testing::HasSubstr;
using testing::speechFixture;
using testing::warble;

using Step = std::function<void()>;
using AroundStep = std::function<void(const Step&)>;

class WhisperRunner : public ::testing::Test {
 protected:
  void load(const std::string& config = "{}") {
    const auto step = [this](const auto& members, auto& statuses, IStage& inner) {
      aroundStep([&] { inner.stepCohort(members, statuses); });
    };
    const Runners runners = watching({"whisper"}, step, {{"whisper", whisperRunner()}});
    shared.runtime = {.weights = WeightPrecision::kStored, .threads = 1};
    PipelineConfig file = singleStage("whisper", speechFixture("whisper").string(), config, runners);
    file.stages[0].maxBatch = 2;
    pipeline.emplace(file, shared, runners);
    pipeline->start();
  }

  RequestId submit(const PortValue& audio, std::string_view params, StreamChannel& text) {
    Request request{.textSink = &text};
    request.payload.bind("request:audio", audio);
    request.payload.bind("request:params", jsonValue(params));
    return pipeline->submit(std::move(request));
  }

  RequestId listenTo(StreamChannel& microphone, StreamChannel& text) {
    return pipeline->submit({.streams = {{"request:audio", &microphone}}, .textSink = &text});
  }

  static void speak(StreamChannel& microphone, std::span<const float> samples, int rate) {
    for (size_t at = 0; at < samples.size(); at += 777) {
      microphone.write(audioValue(samples.subspan(at, std::min<size_t>(777, samples.size() - at)), rate));
    }
  }

  std::string expectedText(const char* name) const { return expected[name]["text"]; }

  const Json expected = readJsonFile(speechFixture("tiny.json"));
  AroundStep aroundStep = [](const Step& step) { step(); };
  SharedResources shared;
  std::optional<Pipeline> pipeline;
};

TEST_F(WhisperRunner, TranscribesWithItsDefaultsAndEachRequestsOverrides) {
  load(R"({"language": "de"})");
  const std::vector<float> samples = warble(1.3);
  for (const auto& [name, params] : {std::pair("translated", R"({"language": "French", "task": "translate"})"),
                                     {"prompt", R"({"language": "auto", "prompt": "names"})"},
                                     {"german", R"({"max_tokens": 5})"}}) {
    StreamChannel text;
    const Result result = pipeline->take(submit(audioValue(samples, 16000), params, text));
    EXPECT_EQ(text.read().text(), expectedText(name));
    EXPECT_EQ(result.diagnostics()["whisper"]["language"], expected[name]["language"]);
  }
}

TEST_F(WhisperRunner, ReportsTheDurationAndTheSegments) {
  load();
  const std::vector<float> samples = warble(13.37);
  StreamChannel text;
  const Json report = pipeline->take(submit(audioValue(samples, 16000), "{}", text)).diagnostics()["whisper"];
  EXPECT_EQ(text.read().text(), expectedText("long"));
  EXPECT_EQ(report["duration"], 13.37);
  std::string joined;
  for (const Json& segment : report["segments"]) joined += segment["text"].get<std::string>();
  EXPECT_EQ(joined, expectedText("long"));
  for (const char* key : {"start", "end", "tokens"}) {
    EXPECT_EQ(report["segments"][1][key], expected["long"]["segments"][1][key]);
  }
}

TEST_F(WhisperRunner, ServesOthersWhileAMicrophoneWaits) {
  load();
  const std::vector<float> samples = warble(1.3);
  StreamChannel microphone;
  StreamChannel heard;
  const RequestId listening = listenTo(microphone, heard);
  speak(microphone, std::span(samples).first(9000), 16000);

  StreamChannel text;
  pipeline->take(submit(audioValue(samples, 16000), R"({"language": "de"})", text));
  EXPECT_EQ(text.read().text(), expectedText("german"));
  EXPECT_FALSE(pipeline->finished(listening));

  speak(microphone, std::span(samples).subspan(9000), 16000);
  microphone.close();
  pipeline->take(listening);
  EXPECT_EQ(heard.read().text(), expectedText("plain"));
}

TEST_F(WhisperRunner, WritesWhileAMicrophoneAtAnotherRateGoesOnAndNoStepAllocates) {
  const testing::AllocationCounter counter;
  int64_t allocations = 0;
  aroundStep = [&](const Step& step) {
    const int64_t before = counter.count();
    step();
    allocations += counter.count() - before;
  };
  load();
  StreamChannel microphone;
  StreamChannel text;
  const RequestId id = listenTo(microphone, text);
  speak(microphone, warble(7, 44100), 44100);
  EXPECT_NE(text.read().text(), "");
  microphone.close();
  const Result result = pipeline->take(id);
  EXPECT_NEAR(result.diagnostics()["whisper"]["duration"].get<double>(), 7, 1e-3);
  EXPECT_GT(result.stages[0].steps, 20);
  EXPECT_EQ(allocations, 0);
}

TEST_F(WhisperRunner, TakesNoStepAfterACancelAndKeepsNoTraceOfIt) {
  std::atomic<RequestId> victim = 0;
  int steps = 0;
  aroundStep = [&](const Step& step) {
    if (++steps == 1) {
      victim.wait(0);
      pipeline->cancel(victim);
    }
    step();
  };
  load();
  const std::vector<float> samples = warble(1.3);
  StreamChannel none;
  victim = submit(audioValue(samples, 16000), "{}", none);
  victim.notify_one();
  EXPECT_EQ(pipeline->take(victim).reason, FinishReason::kCancelled);
  EXPECT_EQ(steps, 1);

  StreamChannel text;
  pipeline->take(submit(audioValue(samples, 16000), "{}", text));
  EXPECT_EQ(text.read().text(), expectedText("plain"));
}

TEST_F(WhisperRunner, RefusesBadOptionsAndAudio) {
  EXPECT_THAT([&] { load(R"({"langauge": "de"})"); }, testing::failsWith(ErrorKind::kInvalidInput, "langauge"));
  load();
  const std::vector<float> samples = warble(0.1);
  const auto errorOf = [&](int rate, std::string_view params) -> std::string {
    StreamChannel text;
    const Result result = pipeline->take(submit(audioValue(samples, rate), params, text));
    return result.error ? result.error->what() : "";
  };
  EXPECT_THAT(errorOf(16000, R"({"language": "tlh"})"), HasSubstr("\"tlh\""));
  EXPECT_THAT(errorOf(16000, R"({"timestamps": "yes"})"), HasSubstr("params.timestamps must be true or false"));
  EXPECT_THAT(errorOf(0, "{}"), HasSubstr("0 samples a second"));
}

}  // namespace
}  // namespace reprise::pipeline
