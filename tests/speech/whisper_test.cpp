// Features, logits and the rules of decoding, each on its own.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/half.h"
#include "engine/speech/audio_windows.h"
#include "engine/speech/segments.h"
#include "engine/speech/whisper_device.h"
#include "engine/speech/window_decoder.h"
#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "support/speech_fixtures.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::FloatNear;
using testing::speechFixture;
using testing::warble;

constexpr int kWindowFrames = 200;

std::vector<float> expected(const std::string& name) {
  return Matrix(readSafetensors(speechFixture("tiny.safetensors")).tensors.at(name)).readAll();
}

std::vector<float> featuresOf(const std::vector<float>& samples, int bins) {
  AudioWindows audio(bins, kWindowFrames);
  audio.setAudio(samples);
  std::vector<float> rows(static_cast<size_t>(bins) * kWindowFrames);
  audio.features(rows);
  return rows;
}

TEST(LogMel, EqualsWhisperFeatureExtractor) {
  for (const int bins : {80, 128}) {
    for (const auto& [name, seconds] : {std::pair("_padded", 1.3), {"_whole", 2}}) {
      const std::vector<float> rows = featuresOf(warble(seconds), bins);
      // The fixture has every eleventh frame, counted from the last.
      std::vector<float> some;
      for (int64_t frame = (kWindowFrames - 1) % 11; frame < kWindowFrames; frame += 11) {
        some.insert(some.end(), rows.begin() + frame * bins, rows.begin() + (frame + 1) * bins);
      }
      EXPECT_THAT(some, ::testing::Pointwise(FloatNear(2e-4F), expected("mel_" + std::to_string(bins) + name)))
          << bins << name;
    }
  }
}

TEST(LogMel, ReadsWhatIsNotFiniteAsZero) {
  std::vector<float> samples = warble(1);
  samples[100] = samples[5000] = samples[9000] = 0;
  const std::vector<float> clean = featuresOf(samples, 80);
  samples[100] = std::numeric_limits<float>::quiet_NaN();
  samples[5000] = -std::numeric_limits<float>::infinity();
  samples[9000] = std::numeric_limits<float>::max();
  EXPECT_EQ(featuresOf(samples, 80), clean);
}

TEST(AudioWindows, TellsSteadyNoiseFromASoundInIt) {
  std::minstd_rand random(1);
  std::vector<float> samples(24'000);
  for (float& sample : samples) sample = static_cast<float>(random() % 2001) * 1e-4F - 0.1F;
  AudioWindows audio(80, kWindowFrames);
  audio.setAudio(samples);
  EXPECT_TRUE(audio.isSteady(featuresOf(samples, 80)));
  // A fifth of a second that is 10 dB louder.
  for (float& sample : std::span(samples).subspan(9000, 3200)) sample *= 3.2F;
  EXPECT_FALSE(audio.isSteady(featuresOf(samples, 80)));
}

TEST(TinyWhisper, GivesTheLogitsOfTransformers) {
  const Whisper model = buildWhisper(openCheckpoint(speechFixture("whisper")), Precision::kStored);
  const std::vector<float> tokens = expected("tokens");
  for (const auto& backend : {makeReferenceBackend(), makeCpuBackend({.threads = 2})}) {
    WhisperDevice device(model, *backend, {.streams = 2, .kv = KvType::kF32});
    std::ranges::copy(featuresOf(warble(1.3), model.melBins), device.features().begin());
    ASSERT_TRUE(device.encode(1, {}));
    std::vector<float> logits;
    for (int position = 0; position < std::ssize(tokens); ++position) {
      const auto token = static_cast<int32_t>(tokens[position]);
      std::ranges::copy(device.decode(1, {&token, 1}, position), std::back_inserter(logits));
    }
    EXPECT_THAT(logits, ::testing::Pointwise(FloatNear(1e-3F), expected("logits"))) << backend->description();
  }
}

DType heldAs(const std::vector<float>& values) {
  Program program;
  program.weights.push_back({Matrix({.shape = {1, std::ssize(values)}, .bytes = std::as_bytes(std::span(values))})});
  return withExactHalves(program).weights[0].type;
}

TEST(WhisperWeights, AreHeldAsHalvesOnlyWhereNothingIsLost) {
  std::vector<float> halves;
  for (uint16_t bits = 0; bits < 0x7C00; ++bits) halves.insert(halves.end(), {halfToFloat(bits), -halfToFloat(bits)});
  halves.push_back(1);
  EXPECT_EQ(heldAs(halves), DType::kF16);

  for (const float misfit : {1 + 0x1p-11F, 0x1p-25F, -0x1.8p-24F, 0x1.004p-15F, 1e-40F, 65536.0F, NAN}) {
    for (const size_t at : {size_t{0}, size_t{300}, halves.size() - 1}) {
      std::vector<float> values = halves;
      values[at] = misfit;
      EXPECT_EQ(heldAs(values), DType::kF32) << misfit << " at " << at;
    }
  }
}

// Ten words, the end, three more control tokens, and from 14 on the timestamps.
constexpr int kVocabulary = 20;
constexpr int32_t kEnd = 10;
constexpr int32_t kTime = 14;

WhisperTokens toyTokens() {
  return {.end = kEnd, .start = 11, .noSpeech = 12, .noTimestamps = 13, .latestFirstTimestamp = 1};
}

// Each is less likely than the one before, and far more likely than the rest.
std::vector<float> favouring(const std::vector<int32_t>& tokens) {
  std::vector<float> logits(kVocabulary, -100);
  float logit = 0;
  for (const int32_t token : tokens) logits[token] = logit -= 5;
  return logits;
}

TEST(SpeechPicker, KeepsTimestampsRisingAndInPairs) {
  const WhisperTokens tokens = toyTokens();
  SpeechPicker picker(tokens, kVocabulary);
  const auto pick = [&](const std::vector<int32_t>& said, const std::vector<int32_t>& wishes) {
    return picker.pick(favouring(wishes), said, true).token;
  };
  EXPECT_EQ(pick({}, {3, kEnd, kTime + 2, kTime + 1}), kTime + 1);
  EXPECT_EQ(pick({kTime}, {kTime + 2, tokens.noTimestamps, 3}), 3);
  EXPECT_EQ(pick({kTime + 1, 3}, {kTime, kTime + 1, kTime + 2}), kTime + 2);
  EXPECT_EQ(pick({kTime, 3, kTime + 2}, {4, kTime + 1, kTime + 2}), kTime + 2);
  EXPECT_EQ(pick({kTime, 3, kTime + 2}, {4, kEnd}), kEnd);
}

TEST(SpeechPicker, WeighsAllTimestampsTogetherAgainstTheBestWord) {
  const WhisperTokens tokens = toyTokens();
  SpeechPicker picker(tokens, kVocabulary);
  std::vector<float> logits = favouring({});
  logits[3] = std::log(0.4F);
  logits[kTime + 2] = std::log(0.25F);
  logits[kTime + 3] = std::log(0.35F);
  const std::vector<int32_t> said = {kTime, 1};
  EXPECT_EQ(picker.pick(logits, said, true).token, kTime + 3);
  EXPECT_EQ(picker.pick(logits, said, false).token, 3);
  EXPECT_NEAR(picker.pick(logits, said, false).logProb, std::log(0.4), 1e-5);
}

// `wishes` plays the model: from the tokens that it has been fed, the next ones that it favours.
std::vector<int32_t> decodeWith(const std::function<std::vector<int32_t>(const std::vector<int32_t>&)>& wishes) {
  const WhisperTokens tokens = toyTokens();
  WindowDecoder decoder(tokens, kVocabulary, 448);
  decoder.start({&tokens.start, 1}, 0, false);
  std::vector<int32_t> fed;
  do {
    fed.resize(decoder.feed().firstPosition);
    std::ranges::copy(decoder.feed().tokens, std::back_inserter(fed));
  } while (decoder.read(favouring(wishes(fed))));
  return {decoder.said().begin(), decoder.said().end()};
}

TEST(WindowDecoder, LeavesALoopAfterItsFirstRoundByTheNextBestToken) {
  const auto wishes = [](const std::vector<int32_t>& fed) -> std::vector<int32_t> {
    if (fed.size() == 1) return {0};
    if (fed.back() == 3) return {1, 7};
    return {fed.back() == 7 ? kEnd : fed.back() + 1};
  };
  EXPECT_THAT(decodeWith(wishes), ElementsAre(0, 1, 2, 3, 7));
}

TEST(WindowDecoder, EndsAWindowThatLoopsWhicheverWayItGoes) {
  const auto wishes = [](const std::vector<int32_t>& fed) -> std::vector<int32_t> {
    return {fed.back() % 10, (fed.back() + 1) % 10};
  };
  EXPECT_THAT(decodeWith(wishes), ElementsAre(1, 2, 3));
}

TEST(WindowDecoder, KeepsWhatASpeakerRepeats) {
  const auto wishes = [](const std::vector<int32_t>& fed) { return std::vector{fed.size() > 40 ? kEnd : 5}; };
  EXPECT_THAT(decodeWith(wishes), ElementsAreArray(std::vector(40, 5)));
}

TEST(Segments, AnUnfinishedOneIsHeardAgain) {
  std::vector<WindowSegment> segments;
  std::vector<int32_t> said = {kTime + 1, 1, kTime + 3, kTime + 4, 2};
  EXPECT_EQ(cutIntoSegments(said, kTime, segments), 3);
  ASSERT_EQ(segments.size(), 1);
  EXPECT_EQ(segments[0].start, 1);

  said.push_back(kTime + 5);
  EXPECT_EQ(cutIntoSegments(said, kTime, segments), std::nullopt);
  ASSERT_EQ(segments.size(), 2);
  EXPECT_EQ(segments[1].start, 4);
  EXPECT_EQ(segments[1].end, 5);
}

}  // namespace
}  // namespace reprise
