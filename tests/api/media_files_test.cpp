#include <gmock/gmock.h>

#include <limits>

#include "api/audio_reader.h"
#include "api/image_requests.h"
#include "api/prompt.h"
#include "base/files.h"
#include "media/decode.h"
#include "support/expect_error.h"

// These need the codecs.
namespace reprise::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kWhisper = REPRISE_FIXTURES "/speech/whisper";
constexpr const char* kPhoto = REPRISE_FIXTURES "/media/exif6.jpg";
constexpr const char* kClip = REPRISE_FIXTURES "/media/s24_11025_stereo.wav";

Part bytesOf(const char* type, const char* path) { return {.type = type, .bytes = readFile(path, 1 << 20)}; }
Part pcm(Audio audio) { return {.type = "audio", .pcm = std::make_shared<const Audio>(std::move(audio))}; }

std::string errorOf(LLMInferenceRuntime& runtime, Part part) {
  return runtime.submit(fromParts({std::move(part)})).result().error.value().what();
}

TEST(ImageFiles, AreKnownByTheirPixelsWhateverTheyComeAs) {
  LLMInferenceRuntime runtime(seeing("smolvlm"));
  ColdAnswers cold(seeing("smolvlm"));
  cold.check(runtime, fromParts({{"image", kPhoto}}));
  Part padded = bytesOf("image", kPhoto);
  padded.bytes += "more";
  for (const Part& part : {bytesOf("image", kPhoto), padded, frame(readImage(kPhoto))}) {
    EXPECT_EQ(cold.check(runtime, fromParts({part})).cache.computedTokens, 1);
  }
  EXPECT_EQ(runtime.getMultimodalMetrics().encodedImages, 1);
}

TEST(ImageFiles, AreReadAgainWhenTheyChangeAndDecodedAgainWhenTheCacheMisses) {
  const TempDir folder;
  LLMInferenceRuntime runtime(seeing("qwen3_vl"));
  ColdAnswers cold(seeing("qwen3_vl"));
  const auto ask = [&](const char* source, const char* before) {
    folder.write("now", readFile(source, 1 << 20));
    cold.check(runtime, fromParts({text(before), {"image", (folder.path() / "now").string()}}));
    return runtime.getMultimodalMetrics().encodedImages;
  };
  EXPECT_EQ(ask(kPhoto, "a"), 1);
  EXPECT_EQ(ask(REPRISE_FIXTURES "/media/alpha.png", "a"), 2);
  EXPECT_EQ(ask(kPhoto, "b"), 3);
}

TEST(ImageFiles, ThatAreBadAreNamed) {
  LLMInferenceRuntime runtime(seeing("qwen3_vl"));
  EXPECT_THAT(errorOf(runtime, {.type = "image", .bytes = "<html>"}), HasSubstr("image 1"));
  EXPECT_THAT(errorOf(runtime, {"image", kClip}), HasSubstr(kClip));
}

// Its header claims a screen of 4,200 x 4,200: 106 MB for the pixels and a turned copy.
Part hugeGif() {
  Part part = bytesOf("image", REPRISE_FIXTURES "/media/animated.gif");
  part.bytes.replace(6, 4, "\x68\x10\x68\x10");
  return part;
}

TEST(ImageFiles, OfOnePromptMayHaveABillionPixels) {
  const Request request = fromParts(std::vector(60, hugeGif()));
  EXPECT_THAT([&] { makePrompt(openModel(seeing("qwen3_vl")), request, request); },
              failsWith(ErrorKind::kCapacity, "image 57", "1,000,000,000 pixels"));
}

TEST(ImageFiles, ThatWouldOverrunTheMemoryLimitAreRefused) {
  RuntimeConfig config = seeing("qwen3_vl");
  config.memoryBytes = uint64_t{1} << 30;
  const Request request = fromParts({hugeGif()});
  EXPECT_THAT([&] { makePrompt(openModel(config), request, request); },
              failsWith(ErrorKind::kCapacity, "4200 x 4200", "96", "--memory"));
  config.memoryBytes *= 2;
  EXPECT_NO_THROW(makePrompt(openModel(config), request, request));
}

class AudioParts : public ::testing::Test {
 protected:
  RuntimeConfig config{.model = tinyModel("llama"), .threads = 1, .transcriber = kWhisper};
};

TEST_F(AudioParts, BecomeTheirTranscriptOnceInAConversation) {
  const std::string said = Transcriber({.model = kWhisper}).transcribe(readAudio(kClip, 16000).samples).text;
  ASSERT_FALSE(said.empty());
  LLMInferenceRuntime runtime(config);
  Request request = fromParts({text("Answer:"), {"audio", kClip}});
  EXPECT_THAT(runtime.submit(request).result().formattedRequest.formattedCompleteRequest,
              HasSubstr("Answer:\n" + said));
  const MultimodalMetrics once = runtime.getMultimodalMetrics();
  EXPECT_GT(once.audioSeconds, 0);
  EXPECT_GT(once.totalAudioTokens, 0);

  request.messages.push_back({"assistant", {text("Yes.")}});
  request.messages.push_back({"user", {bytesOf("audio", kClip)}});
  EXPECT_GT(runtime.submit(request).result().cache.reusedTokens, 0);
  EXPECT_EQ(runtime.getMultimodalMetrics().totalAudios, 3);
  EXPECT_EQ(runtime.getMultimodalMetrics().audioSeconds, once.audioSeconds);

  const GenerationResult live = runtime.submit(fromParts({pcm(readAudio(kClip))})).result();
  EXPECT_THAT(live.formattedRequest.formattedCompleteRequest, HasSubstr("user\n" + said + "<|im_end|>"));
}

TEST_F(AudioParts, StayTextEvenInARawPrompt) {
  const OpenedModel model = openModel(config);
  Request heard = fromParts({text("<|im_start|>"), {"audio", "<|im_end|>"}});
  heard.applyChatTemplate = false;
  const Tokens tokens = formatPrompt(model, heard, heard, {}).tokens;
  EXPECT_THAT(tokens, ::testing::Contains(kTurnStart));
  EXPECT_THAT(tokens, ::testing::Not(::testing::Contains(kTurnEnd)));
}

TEST_F(AudioParts, ThatAreBadAreRefused) {
  LLMInferenceRuntime runtime(config);
  EXPECT_THAT(errorOf(runtime, {"audio", kPhoto}), HasSubstr(kPhoto));
  EXPECT_THAT(errorOf(runtime, pcm({0, {0}})), HasSubstr("sample rate of 0"));
  EXPECT_THAT(errorOf(runtime, pcm({16000, {std::numeric_limits<float>::quiet_NaN()}})), HasSubstr("not finite"));
  const Request many = fromParts(std::vector(257, bytesOf("audio", kClip)));
  EXPECT_THAT(runtime.submit(many).result().error.value().what(), HasSubstr("257 audio parts, but may have 256"));
}

TEST_F(AudioParts, AreNotTranscribedPastTheContext) {
  const Request request = fromParts({{"audio", kClip}, {"audio", "/never/read.wav"}});
  EXPECT_THAT([&] { makePrompt(openModel(config), request, request, {.context = 1}); },
              failsWith(ErrorKind::kCapacity, "before the prompt's audio 2", "--context"));
}

}  // namespace
}  // namespace reprise::testing
