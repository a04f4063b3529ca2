#include <gmock/gmock.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "formats/hub.h"
#include "formats/json.h"
#include "reprise/pipeline.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::pipeline {
namespace {

using ::testing::HasSubstr;

// Without noise a voice says a text the same way each time.
constexpr const char* kSteady = R"({"voice": "en_US-ljspeech-medium", "noise_scale": 0, "noise_w": 0})";

struct Speech {
  Result result;
  std::vector<float> samples;
};

class RealPiper : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      files = resolveFiles("rhasspy/piper-voices", {"en_US-ljspeech-medium.onnx.json", "en_US-ljspeech-medium.onnx"});
    } catch (const Error& error) {
      GTEST_SKIP() << "cannot get the voice: " << error.what();
    }
  }

  void load(const std::string& artifact = "rhasspy/piper-voices") {
    PipelineConfig config = singleStage("piper", artifact, kSteady);
    config.stages[0].maxBatch = 2;
    pipeline = std::make_unique<Pipeline>(config, shared);
    pipeline->start();
  }

  RequestId submit(std::string_view text, StreamChannel& audio, std::string_view params = "{}") const {
    Request request{.audioSink = &audio};
    request.payload.bind("request:text", textValue(text));
    request.payload.bind("request:params", jsonValue(params));
    return pipeline->submit(std::move(request));
  }

  Speech collect(RequestId id, StreamChannel& audio) const {
    Speech speech;
    for (bool last = false; !last;) {
      const Chunk chunk = audio.read();
      speech.samples.insert(speech.samples.end(), chunk.samples().begin(), chunk.samples().end());
      last = chunk.last();
    }
    speech.result = pipeline->take(id);
    return speech;
  }

  Speech say(std::string_view text, std::string_view params = "{}") const {
    StreamChannel audio;
    return collect(submit(text, audio, params), audio);
  }

  std::vector<std::filesystem::path> files;
  SharedResources shared;
  std::unique_ptr<Pipeline> pipeline;
};

TEST_F(RealPiper, SpeaksASentenceBeforeTheNextHasArrived) {
  load();
  StreamChannel text;
  StreamChannel audio;
  const RequestId id = pipeline->submit({.streams = {{"request:text", &text}}, .audioSink = &audio});
  text.write(textValue("Good morning. How"));
  const Chunk first = audio.read();
  EXPECT_EQ(first.layout.rate, 22050);
  EXPECT_FALSE(first.samples().empty());
  text.write(textValue(" are you?"));
  text.close();

  Speech speech = collect(id, audio);
  speech.samples.insert(speech.samples.begin(), first.samples().begin(), first.samples().end());
  EXPECT_EQ(speech.result.diagnostics()["piper"]["sentences"], 2);
  EXPECT_TRUE(speech.samples == say("Good morning. How are you?").samples);
}

TEST_F(RealPiper, FollowsARequestsSpeedAndSaysNothingWithoutWords) {
  load();
  constexpr const char* kText = "The quick brown fox jumps over the lazy dog.";
  EXPECT_GT(say(kText, R"({"speed": 0.5})").samples.size(), say(kText).samples.size() * 3 / 2);
  const Speech refused = say(kText, R"({"speed": 9})");
  EXPECT_THAT(refused.result.error ? refused.result.error->what() : "", HasSubstr("speed must be from 0.25 to 4"));
  for (const char* text : {"", " **\n```\n"}) {
    const Speech nothing = say(text);
    EXPECT_EQ(nothing.result.reason, FinishReason::kCompleted);
    EXPECT_TRUE(nothing.samples.empty());
  }
}

TEST_F(RealPiper, ServesOthersWhileAListenerIsSlowAndAfterItCancels) {
  load();
  const std::vector<float> alone = say("Hello there.").samples;
  StreamChannel slow(4096);
  const RequestId id = submit("One is here. Two is a longer sentence than the first was. Three. Four. Five.", slow);
  slow.read();
  EXPECT_TRUE(say("Hello there.").samples == alone);
  pipeline->cancel(id);
  const Result cancelled = pipeline->take(id);
  EXPECT_EQ(cancelled.reason, FinishReason::kCancelled);
  EXPECT_LT(cancelled.diagnostics()["piper"]["sentences"], 5);
  EXPECT_TRUE(say("Hello there.").samples == alone);
}

TEST_F(RealPiper, ASentenceThatTheVoiceFailsOnFailsItsOwnRequestWithTheCause) {
  const testing::TempDir folder;
  Json settings = readJsonObject(files[0]);
  settings["phoneme_id_map"]["z"] = {100'000};
  folder.write("v.onnx.json", settings.dump());
  std::filesystem::create_symlink(files[1], folder.path() / "v.onnx");
  load((folder.path() / "v.onnx").string());
  StreamChannel bad;
  StreamChannel good;
  const RequestId badId = submit("Zoo.", bad);
  const Speech spoken = collect(submit("Hello.", good), good);
  EXPECT_THAT(collect(badId, bad).result.error.value().what(), HasSubstr("cannot say \"Zoo.\""));
  EXPECT_FALSE(spoken.samples.empty());
  EXPECT_TRUE(spoken.samples == say("Hello.").samples);
}

TEST(Piper, NamesAMissingOrBrokenVoiceAndAWrongSetting) {
  const testing::TempDir folder;
  const auto loading = [&](const char* config) {
    return [&, config] {
      SharedResources shared;
      const Pipeline pipeline(singleStage("piper", folder.path().string(), config), shared);
    };
  };
  folder.write("v.onnx", "version https://git-lfs.github.com/spec/v1\n");
  folder.write("v.onnx.json", R"({"phoneme_type": "text", "phoneme_id_map": {"_": [0], "^": [1], "$": [2]}})");
  EXPECT_THAT(loading(R"({"voice": "w"})"), testing::failsWith(ErrorKind::kNotFound, "has no file w.onnx"));
  EXPECT_THAT(loading(R"({"voice": "v"})"), testing::failsWith(ErrorKind::kInvalidInput, "v.onnx is no Piper voice"));
  EXPECT_THAT(loading(R"({"voice": "v", "speaker": "x"})"), testing::failsWith(ErrorKind::kInvalidInput, "speaker"));
  EXPECT_THAT(loading(R"({"voise": "v"})"), testing::failsWith(ErrorKind::kInvalidInput, "config.voise", "Use voice"));
}

}  // namespace
}  // namespace reprise::pipeline

// ONNX Runtime loses 32 bytes, once, when it asks about the processor.
// NOLINTNEXTLINE(readability-identifier-naming): LeakSanitizer looks it up by name.
extern "C" const char* __lsan_default_suppressions() { return "leak:cpuinfo_x86_linux_init\n"; }
