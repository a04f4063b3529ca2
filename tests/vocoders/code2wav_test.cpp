#include "pipeline/runners/code2wav.h"

#include <fmt/core.h>

#include <array>
#include <chrono>

#include "vocoders/rig.h"

namespace reprise::pipeline {
namespace {

constexpr int kQuantizers = 5;
constexpr int kSamplesPerFrame = 240;

class Code2WavTest : public VocoderRig {
 protected:
  Code2WavTest() : VocoderRig(code2WavRunner(), kFixtures / "omni" / "tiny") {
    for (const float code : fixtureTensor("codes")) codes.push_back(static_cast<int32_t>(code));
  }

  PortValue frames(int64_t count, int64_t first = 0) const {
    return {&codes[first * kQuantizers], {count, kQuantizers}, PortKind::kCodec, sizeof(int32_t)};
  }

  std::vector<int32_t> codes;
};

class Code2WavOn : public Code2WavTest, public ::testing::WithParamInterface<Device> {};
INSTANTIATE_TEST_SUITE_P(Each, Code2WavOn, testedDevices(), deviceName);

TEST_P(Code2WavOn, GivesTheReferencesChunkedDecoding) {
  shared.runtime.device = GetParam();
  for (const auto [count, chunk, context] : {std::array{1, 300, 25}, {71, 300, 25}, {40, 20, 0}, {23, 5, 12}}) {
    if (GetParam() == Device::kCuda && count > 30) continue;  // the stand-in takes seconds over these
    const std::string name = fmt::format("speech.{}.{}.{}", count, chunk, context);
    SCOPED_TRACE(name);
    load({{"chunk_frames", chunk}, {"left_context_frames", context}});
    const Chunk speech = decode(frames(count));
    EXPECT_EQ(speech.layout.rate, 24000);
    expectSameSound(speech.samples(), fixtureTensor(name));
  }
}

// Only the transformer is quantised, since the tiny model's convolutions are narrow. An input on the edge between two
// codes may round either way, which rules out a bound on each sample. Rounding all moves the speech by 23 dB.
TEST_P(Code2WavOn, GivesTheSpeechOfAReferenceThatRoundsAlike) {
  shared.runtime.device = GetParam();
  const Samples expected = fixtureTensor("Q8_0");
  for (const auto weights : {WeightPrecision::kQ8, WeightPrecision::kQ4}) {
    shared.runtime.weights = weights;
    load();
    const Chunk speech = decode(frames(12));
    ASSERT_EQ(speech.samples().size(), expected.size());
    EXPECT_GT(decibelsOverNoise(speech.samples(), expected), 35);
  }
}

TEST_F(Code2WavTest, ChunksAsTheReferencesGenerateDoesByDefault) {
  load();
  const Samples expected = fixtureTensor("long_end");
  expectSameSound(decode(frames(311)).samples().last(expected.size()), expected);
  EXPECT_EQ(result.diagnostics()["vocoder"]["frames"], 311);
}

TEST_F(Code2WavTest, SpeaksWhileCodesStillArriveWithTheSameBits) {
  for (const auto [chunk, context, stream] : {std::array{300, 25, 1}, {300, 25, 7}, {5, 12, 2}, {20, 0, 50}}) {
    SCOPED_TRACE(fmt::format("{} {} {}", chunk, context, stream));
    load({{"chunk_frames", chunk}, {"left_context_frames", context}, {"stream_frames", stream}});
    const Chunk whole = decode(frames(40));
    pipeline->start();
    StreamChannel talker;
    StreamChannel speaker(1000);
    const RequestId id = pipeline->submit({.streams = {{"request:codes", &talker}}, .audioSink = &speaker});
    Samples heard;
    const auto listen = [&] {
      const Chunk piece = speaker.read(std::chrono::seconds(20));
      heard.insert(heard.end(), piece.samples().begin(), piece.samples().end());
      return !piece.samples().empty() && !piece.last();
    };
    // One frame of look-ahead, or else a whole chunk.
    const int enough = std::min(stream + 1, chunk);
    for (int frame = 0; frame < 40; ++frame) {
      talker.write(frames(1, frame));
      while (frame + 1 == enough && std::ssize(heard) < (enough - 1) * kSamplesPerFrame) ASSERT_TRUE(listen());
    }
    talker.close();
    while (listen()) {
    }
    EXPECT_EQ(pipeline->take(id).reason, FinishReason::kCompleted);
    EXPECT_TRUE(std::ranges::equal(heard, whole.samples()));
  }
}

TEST_F(Code2WavTest, KeepsACohortsMembersApartThoughOneHasABadCode) {
  load({{"chunk_frames", 9}, {"left_context_frames", 4}}, 4);
  codes[250 * kQuantizers + 3] = 40;
  const std::array inputs = {frames(25), frames(14, 100), frames(20, 235), frames(31, 50)};
  std::array<StreamChannel, 4> sinks;
  std::array<RequestId, 4> ids{};
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = submit(inputs[i], sinks[i]);
  pipeline->run();
  EXPECT_THAT(pipeline->take(ids[2]).error.value().what(),
              ::testing::HasSubstr("holds 40, but a code must be from 0 to 39"));
  for (const int i : {0, 1, 3}) {
    EXPECT_EQ(pipeline->take(ids[i]).reason, FinishReason::kCompleted);
    EXPECT_TRUE(sinks[i].read().bytes == decode(inputs[i]).bytes) << i;
  }
}

TEST_F(Code2WavTest, GivesNoSoundForNoFrames) {
  load();
  EXPECT_TRUE(decode(frames(0)).samples().empty());
}

TEST_F(Code2WavTest, LeavesAStepWhenCancelledAndKeepsNoTraceOfIt) {
  load();
  StreamChannel sink;
  const RequestId id = submit(frames(71, 9), sink);
  aroundStep = [&, steps = 0](const Step& step) mutable {
    if (++steps == 2) pipeline->cancel(id);
    step();
  };
  pipeline->run();
  const Result cancelled = pipeline->take(id);
  EXPECT_EQ(cancelled.reason, FinishReason::kCancelled);
  EXPECT_EQ(cancelled.diagnostics()["vocoder"]["pieces"], 1);
  expectSameSound(decode(frames(71)).samples(), fixtureTensor("speech.71.300.25"));
}

TEST_F(Code2WavTest, AllocatesNothingInItsSteps) {
  load({{"chunk_frames", 20}});
  EXPECT_EQ(allocationsInSteps(frames(45)), 0);
}

TEST_F(Code2WavTest, RefusesWhatItCannotUse) {
  const auto refused = [](const char* words) { return testing::failsWith(ErrorKind::kInvalidInput, words); };
  EXPECT_THAT([&] { load({{"chunk_size", 3}}); }, refused("Use chunk_frames, left_context_frames, stream_frames"));
  EXPECT_THAT([&] { load({{"chunk_frames", 0}}); }, refused("config.chunk_frames must be from 1 to 4,000"));
  load();
  EXPECT_THAT([&] { decode({codes.data(), {3, 4}, PortKind::kCodec, sizeof(int32_t)}); }, refused("[frames, 5]"));

  const std::filesystem::path tiny = folder;
  patchConfig(tiny, {{"code2wav_config", {{"upsample_rates", {32, 32, 32}}}}});
  EXPECT_THAT([&] { load(); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("upsample_rates")));
  patchConfig(tiny, {{"code2wav_config", {{"upsample_rates", {5, 4, 2}}}}});
  EXPECT_THAT([&] { load(); }, refused("code2wav.decoder.3.block.1.conv.weight"));
  folder = kFixtures / "models" / "llama";
  EXPECT_THAT([&] { load(); }, testing::failsWith(ErrorKind::kUnsupported, "has no Code2Wav"));
}

}  // namespace
}  // namespace reprise::pipeline
