// The ops that encoders and their decoders need, against the scalar reference and against their definitions.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>

#include "backends/harness.h"
#include "backends/reference/reference_backend.h"
#include "base/numbers.h"

namespace reprise::testing {
namespace {

using Floats = std::vector<float>;
using Prepare = std::function<void(StepInputs&)>;

template <class Table>
Floats flatten(const Table& table, int rows) {
  Floats all;
  for (int row = 0; row < rows; ++row) all.insert(all.end(), table[row].begin(), table[row].end());
  return all;
}

void addClip(StepInputs& inputs, const Floats& clip, int width, const SequenceState& state = {}) {
  const int rows = static_cast<int>(clip.size()) / width;
  const int first = inputs.addRows(rows, state);
  for (int row = 0; row < rows; ++row) std::copy_n(&clip[row * width], width, inputs.input({}, first + row).begin());
}

// One step of an encoder with one input, and all rows of the first value that it exposes.
Floats encode(const Backend& backend, const Program& program, const std::vector<Floats>& clips) {
  const int width = program.inputWidths.front();
  int rows = 0;
  for (const Floats& clip : clips) rows += static_cast<int>(clip.size()) / width;
  const StepLimits limits{rows, rows, static_cast<int>(clips.size()), rows};
  const auto executable = backend.bind(program, limits);
  StepInputs inputs(program, limits);
  for (const Floats& clip : clips) addClip(inputs, clip, width);
  EXPECT_EQ(executable->step(inputs).vocabularySize, 0);
  return flatten(executable->exposed({}), inputs.rowsOf(program.exposed.front().rows));
}

// The logits of tokens 0, 1, 2, ... in a program with no state.
Floats decode(const Backend& backend, const Program& program, int count, const Prepare& prepare = {}, int position = 0,
              const SequenceState& state = {}) {
  const StepLimits limits{count, count, 1, position + count};
  const auto executable = backend.bind(program, limits);
  StepInputs inputs(program, limits);
  std::vector<int32_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 0);
  inputs.add(tokens, position, state, count);
  if (prepare) prepare(inputs);
  return flatten(executable->step(inputs), count);
}

Program encoderOf(Builder& b, Value result, Rows rows = Rows::kTokens) {
  b.expose(result, rows);
  return b.finish();
}

Value attendToThirds(Builder& b, int width, int headDim, float scale) {
  const Value x = b.input(3 * width);
  const Value queries = b.slice(x, 0, width);
  const Value keys = b.slice(x, width, width);
  return b.encoderAttention(queries, keys, b.slice(x, 2 * width, width), headDim, scale);
}

TEST_P(OpSuite, GivesTheExactGelu) {
  Floats xs = random.vector(1000, 7);
  xs.insert(xs.end(), {0, 1e-20F, -40, 40, -1e30F, 1e30F});
  const Program program = encoderOf(b, b.pointwise(b.input(static_cast<int>(xs.size())), {Activation::kGelu}));
  for (const Floats& ys : {encode(*backend(1), program, {xs}), encode(*makeReferenceBackend(), program, {xs})}) {
    for (size_t i = 0; i < xs.size(); ++i) {
      ASSERT_NEAR(ys[i], 0.5 * xs[i] * (1 + std::erf(xs[i] / std::sqrt(2.0))), 4e-7 * std::abs(xs[i])) << xs[i];
    }
  }
}

TEST_P(OpSuite, AttendsToAllRowsOfASequence) {
  struct Case {
    int heads, headDim, rows;
    float scale;
  };
  // The last scale spreads the scores so far that each block of keys fades those before it to nothing.
  for (const Case c : {Case{2, 64, 70, 0.4F}, Case{1, 72, 131, 0.4F}, Case{5, 7, 1, 1}, Case{1, 3, 190, 60}}) {
    SCOPED_TRACE(::testing::Message() << "head of " << c.headDim);
    const int width = c.heads * c.headDim;
    const Program program = encoderOf(b, attendToThirds(b, width, c.headDim, c.scale));
    const std::vector clips{random.vector(3 * width * c.rows), random.vector(3 * width * 5)};
    expectNear(encode(*backend(2), program, clips), encode(*makeReferenceBackend(), program, clips), 1e-4, width);
  }
}

TEST_P(OpSuite, AttendsEvenlyToEarlierAndLaterRowsWhereScoresAreEqual) {
  const Program program = encoderOf(b, attendToThirds(b, 1, 1, 1));
  // Rows of query, key and value.
  const std::vector<Floats> clips{{0, 5, 1, 0, 6, 2, 0, 7, 9}, {0, 1, 10, 0, 2, 20}};
  expectNear(encode(*backend(2), program, clips), {4, 4, 4, 15, 15}, 1e-6, 1);
  expectNear(encode(*makeReferenceBackend(), program, clips), {4, 4, 4, 15, 15}, 1e-6, 1);
}

TEST_P(OpSuite, ConvolvesFramesWithAStride) {
  constexpr int kIn = 5;
  constexpr int kOut = 7;
  constexpr int kFrames = 12;
  for (const auto& [taps, stride, perRow] : {std::tuple{3, 1, 1}, {3, 1, 2}, {3, 2, 2}, {7, 2, 4}, {5, 1, 1}}) {
    SCOPED_TRACE(::testing::Message() << taps << " taps, stride " << stride << ", " << perRow << " frames a row");
    const Floats kernel = random.vector(kOut * kIn * taps);
    const LinearWeights conv{random.fromValues(kernel, kIn * taps), random.vector(kOut)};
    const std::vector clips{random.vector(kFrames * kIn), random.vector(kFrames * kIn)};
    Floats expected;
    for (const Floats& clip : clips) {
      for (int i = 0; i < kFrames / stride * kOut; ++i) {
        float& sum = expected.emplace_back(conv.bias[i % kOut]);
        for (int term = 0; term < kIn * taps; ++term) {
          const int frame = i / kOut * stride + term % taps - taps / 2;
          if (frame >= 0 && frame < kFrames)
            sum += kernel[i % kOut * kIn * taps + term] * clip[frame * kIn + term / taps];
        }
      }
    }
    const Program program = encoderOf(b, b.conv1d(b.input(perRow * kIn), conv, taps, stride, Activation::kNone));
    expectNear(encode(*backend(2), program, clips), expected, kExact, kOut);
    expectNear(encode(*makeReferenceBackend(), program, clips), expected, kExact, kOut);
  }
}

// Clips of 5 rows and 1, with 7 input frames in a row. Some taps are absent, and some lie rows away or outside a clip.
struct Signal {
  static constexpr int kFrames = 7;

  Signal(RandomWeights& random, int channels, int taps, int outputFrames, bool repeatsEdges)
      : windows{channels, taps, {}, repeatsEdges} {
    for (const float source : random.vector(outputFrames * taps, 20)) {
      windows.sources.push_back(source > 17 ? FrameWindows::kNone : static_cast<int32_t>(source));
    }
    for (const int rows : {5, 1}) clips.push_back(random.exactRows(rows, kFrames * channels).readAll());
  }

  // Calls body(the frame's place in its row, its window's frames side by side) for each output frame.
  void forEachWindow(const std::function<void(int, const Floats&)>& body) const {
    for (const Floats& clip : clips) {
      const int length = static_cast<int>(clip.size()) / windows.channels;
      for (int out = 0; out < length / kFrames * windows.frames(); ++out) {
        Floats window(windows.taps * windows.channels);
        for (int tap = 0; tap < windows.taps; ++tap) {
          const int32_t source = windows.sources[out % windows.frames() * windows.taps + tap];
          int frame = out / windows.frames() * kFrames + source;
          if (windows.repeatsEdges && source != FrameWindows::kNone) frame = std::clamp(frame, 0, length - 1);
          if (frame < 0 || frame >= length) continue;
          std::copy_n(&clip[frame * windows.channels], windows.channels, &window[tap * windows.channels]);
        }
        body(out % windows.frames(), window);
      }
    }
  }

  FrameWindows windows;
  std::vector<Floats> clips;
};

TEST_P(OpSuite, ConvolvesAnyWindowsOfFrames) {
  struct Case {
    int in, taps, out, frames;
    DType type;
  };
  // 53 frames in each of 6 rows are more than one run of a thread, and 150 channels more than it holds at once.
  for (const Case c :
       {Case{1, 9, 1, 53, DType::kF32}, Case{5, 3, 21, 7, DType::kF16}, Case{16, 1, 150, 2, DType::kBf16},
        Case{32, 3, 131, 1, DType::kQ80}, Case{32, 2, 5, 53, DType::kQ40}}) {
    SCOPED_TRACE(infoOf(c.type).name);
    const Signal signal(random, c.in, c.taps, c.frames, c.type == DType::kF16);
    const LinearWeights conv = weights(c.out, c.taps * c.in, c.type);
    const Floats kernel = conv.matrix.readAll();
    Floats expected;
    signal.forEachWindow([&](int /*frame*/, const Floats& window) {
      for (int out = 0; out < c.out; ++out) {
        const float sum =
            std::inner_product(window.begin(), window.end(), &kernel[out * window.size()], conv.bias[out]);
        expected.push_back(std::tanh(sum) + sum);
      }
    });
    const Value x = b.input(Signal::kFrames * c.in);
    const Value plain = b.convolve(x, signal.windows, conv);
    const Program program = encoderOf(b, b.convolve(x, signal.windows, conv, Activation::kTanh) + plain);
    EXPECT_EQ(program.ops.size(), 3) << "the sum is part of the second convolution";
    const Floats actual = encode(*backend(2), program, signal.clips);
    expectNear(actual, expected, kExact, c.out);
    expectNear(encode(*makeReferenceBackend(), program, signal.clips), expected, kExact, c.out);
    EXPECT_TRUE(encode(*backend(1), program, signal.clips) == actual);
  }
}

TEST_P(OpSuite, FiltersEachChannelWithPhasesInTurn) {
  for (const auto& [channels, frames, phases, repeatsEdges] :
       {std::tuple{19, 6, 2, true}, {16, 7, 1, false}, {1, 111, 3, true}}) {
    SCOPED_TRACE(channels);
    constexpr int kTaps = 4;
    const Signal signal(random, channels, kTaps, frames, repeatsEdges);
    const Floats taps = random.vector(phases * kTaps * channels);
    const Floats bias = random.vector(repeatsEdges ? 0 : channels);
    Floats expected;
    signal.forEachWindow([&, channels = channels, phases = phases](int frame, const Floats& window) {
      for (int channel = 0; channel < channels; ++channel) {
        float& sum = expected.emplace_back(bias.empty() ? 0 : bias[channel]);
        for (size_t i = channel; i < window.size(); i += channels)
          sum += taps[frame % phases * window.size() + i] * window[i];
      }
    });
    const Program program = encoderOf(b, b.filter(b.input(Signal::kFrames * channels), signal.windows, taps, bias));
    expectNear(encode(*backend(2), program, signal.clips), expected, kExact, channels);
    expectNear(encode(*makeReferenceBackend(), program, signal.clips), expected, kExact, channels);
  }
}

TEST_P(OpSuite, ScalesChannelsAndGivesTheSnakeOverManyTurns) {
  constexpr int kChannels = 19;
  const Floats xs = random.vector(50 * kChannels);
  const Floats shifts = random.vector(kChannels);
  const Floats magnitudes = random.vector(kChannels);
  Floats frequencies(kChannels);
  for (int channel = 0; channel < kChannels; ++channel) frequencies[channel] = std::ldexp(1.0F, channel - 7);
  const Value scaled = b.scale(b.input(5 * kChannels), Floats(kChannels, 2), shifts);
  const Program program = encoderOf(b, b.snake(scaled, frequencies, magnitudes));
  for (const Floats& ys : {encode(*backend(2), program, {xs}), encode(*makeReferenceBackend(), program, {xs})}) {
    for (size_t i = 0; i < xs.size(); ++i) {
      const double x = 2 * xs[i] + shifts[i % kChannels];
      ASSERT_NEAR(ys[i], x + magnitudes[i % kChannels] * std::pow(std::sin(frequencies[i % kChannels] * x), 2), 1e-6);
    }
  }
}

TEST_P(OpSuite, LooksUpEachTokensRowInATableThatChangesBetweenSteps) {
  b.declareTable(3, 7);
  const Program program = encoderOf(b, b.lookUp(2, 2));
  const StepLimits limits{.maxRows = 3, .maxSequences = 1, .context = 3, .slots = 2};
  for (const auto& device : {backend(2), makeReferenceBackend()}) {
    const auto executable = device->bind(program, limits);
    StepInputs inputs(program, limits);
    inputs.add(std::array{2, 0, 2}, 0, {.slot = SlotId{1}}, 0);
    Floats table(device->measure(program, limits).perBlock.back() / sizeof(float));
    for (const float first : {0.0F, 100.0F}) {
      std::iota(table.begin(), table.end(), first);
      executable->writeState(program.recurrentPool(), 1, std::as_bytes(std::span(table)));
      executable->step(inputs);
      EXPECT_EQ(flatten(executable->exposed({}), 3),
                (Floats{first + 16, first + 17, first + 2, first + 3, first + 16, first + 17}));
    }
  }
}

TEST_P(OpSuite, RotatesByTheCallersAngles) {
  // Two heads of three channels, and the cosine and sine of a quarter turn.
  const Value x = b.input(8);
  const Value heads = b.slice(x, 0, 6);
  const Program program = encoderOf(b, b.rotate(heads, b.slice(x, 6, 2), 3));
  EXPECT_EQ(encode(*backend(1), program, {{1, 2, 3, 4, 5, 6, 0, 1}}), (Floats{-2, 1, 3, -5, 4, 6}));
}

TEST_P(OpSuite, MergesConsecutiveRows) {
  const Program program = encoderOf(b, b.mergeRows(b.input(5), 3), Rows::kOutputs);
  const std::vector clips{random.vector(5 * 6), random.vector(5 * 9)};
  EXPECT_EQ(encode(*backend(2), program, clips), flatten(clips, 2));
}

TEST_P(OpSuite, EncodesWithTheSameBitsBesideAnyMatesOnAnyThreads) {
  Value x = b.conv1d(b.input(22), weights(32, 33), 3, 2, Activation::kGelu);
  const Value early = b.linear(b.mergeRows(x, 4), weights(9, 128));
  const Value h = b.norm(x, random.norm(Norm::Kind::kLayer, 32));
  const Value q = b.linear(h, weights(24, 32));
  const Value k = b.linear(h, weights(24, 32));
  x = x + b.linear(b.encoderAttention(q, k, b.linear(h, weights(24, 32)), 12, 0.3F), weights(32, 24));
  const Value late = b.norm(b.mergeRows(x, 4), random.norm(Norm::Kind::kLayer, 128));
  const Program program = encoderOf(b, b.concat(early, b.linear(late, weights(6, 128))), Rows::kOutputs);

  const Floats clip = random.vector(22 * 76);
  const Floats alone = encode(*backend(1), program, {clip});
  expectNear(alone, encode(*makeReferenceBackend(), program, {clip}), kExact, 15);
  for (const int threads : {2, 3}) {
    const Floats all = encode(*backend(threads), program, {random.vector(22 * 12), clip, random.vector(22 * 4)});
    EXPECT_TRUE(Floats(all.begin() + 3 * 15, all.end() - 15) == alone) << threads << " threads";
  }
}

TEST_P(OpSuite, PutsFeaturesInPlaceOfRowsAndAddsThem) {
  const Floats table{1, -0.0F, 3, 4, 5, 6};
  const Program program = b.finish(b.addFeatures(b.replaceByFeatures(b.embedTokens(random.fromValues(table, 2))) * 2));
  const Floats features{10, 20, 300, 400};
  const Prepare giveSecondRow = [&](StepInputs& inputs) { inputs.setFeatures(1, features); };
  for (const auto& each : {backend(2), makeReferenceBackend()}) {
    const Floats rows = decode(*each, program, 3, giveSecondRow);
    EXPECT_EQ(rows, (Floats{2, 0, 320, 440, 10, 12}));
    EXPECT_TRUE(std::signbit(rows[1])) << "a row without features keeps every bit";
  }
}

TEST_P(OpSuite, RotatesEachPairByThePositionOnItsAxis) {
  constexpr int kPairs = 36;
  Floats unitVectors(2 * 2 * kPairs);
  for (const int row : {0, 1}) std::fill_n(&unitVectors[row * 2 * kPairs], kPairs, 1);
  Rope rope{2 * kPairs, random.vector(kPairs)};
  for (int pair = 0; pair < kPairs; ++pair) rope.axes.push_back(pair % 3);
  const Program program = b.finish(b.rope(b.embedTokens(random.fromValues(unitVectors, 2 * kPairs)), rope));

  // The first row is text at place 9, shifted back by 4.
  const std::array<RotaryPosition, 2> positions{{{5, 5, 5}, {2, 11, 7}}};
  Floats expected(unitVectors.size());
  for (int i = 0; i < 2 * kPairs; ++i) {
    const float angle = static_cast<float>(positions[i / kPairs][i % 3]) * rope.frequencies[i % kPairs];
    expected[i + i / kPairs * kPairs] = std::cos(angle);
    expected[i + i / kPairs * kPairs + kPairs] = std::sin(angle);
  }
  const Prepare placeSecondRow = [&](StepInputs& inputs) { inputs.setRotaryPosition(1, positions[1]); };
  for (const auto& each : {backend(2), makeReferenceBackend()}) {
    expectNear(decode(*each, program, 2, placeSecondRow, 9, {.rotaryShift = -4}), expected, 2e-6, 2 * kPairs);
  }
}

struct Translation {
  static constexpr int kWidth = 24;
  static constexpr int kHeadDim = 12;
  static constexpr int kLength = 4;

  Program encoder;
  Program decoder;
  Floats clip;

  // Carries the encoder's pages over to the decoder in reverse order, and decodes in chunks.
  Floats run(const Backend& backend, KvType kv, int pageSize, int chunk) const {
    const int frames = static_cast<int>(clip.size()) / kWidth;
    const int pages = ceilDiv(frames, pageSize);
    std::vector<PageId> forwards(pages);
    for (int page = 0; page < pages; ++page) forwards[page] = static_cast<PageId>(page);
    const std::vector<PageId> backwards(forwards.rbegin(), forwards.rend());

    const StepLimits encoderLimits{frames, 0, 1, frames, pageSize, {pages}, kv};
    const auto encoding = backend.bind(encoder, encoderLimits);
    StepInputs encoderInputs(encoder, encoderLimits);
    const std::array<std::span<const PageId>, 1> encoderTables{forwards};
    addClip(encoderInputs, clip, kWidth, {encoderTables});
    encoding->step(encoderInputs);

    const StepLimits limits{kLength, kLength, 1, kLength, pageSize, {1, pages}, kv};
    const auto decoding = backend.bind(decoder, limits);
    std::vector<std::byte> bytes(backend.measure(decoder, limits).perBlock[1]);
    for (int page = 0; page < pages; ++page) {
      encoding->readState(0, page, bytes);
      decoding->writeState(1, pages - 1 - page, bytes);
    }
    StepInputs inputs(decoder, limits);
    const std::array<std::span<const PageId>, 2> tables{forwards, backwards};
    constexpr std::array<int32_t, kLength> kText{3, 1, 4, 15};
    Floats logits;
    for (int position = 0; position < kLength; position += chunk) {
      inputs.clear();
      inputs.add(std::span(kText).subspan(position, chunk), position, {tables}, chunk);
      const Floats rows = flatten(decoding->step(inputs), chunk);
      logits.insert(logits.end(), rows.begin(), rows.end());
    }
    return logits;
  }
};

TEST_P(OpSuite, AttendsAcrossToWhatAnEncoderStored) {
  constexpr int kFrames = 270;
  constexpr int kWidth = Translation::kWidth;
  constexpr int kHeadDim = Translation::kHeadDim;
  const Value frames = b.input(kWidth);
  b.storeKv(frames, frames * 2, kHeadDim, 0);
  b.storeKv(frames * -1, frames, kHeadDim, 0);
  Program encoder = b.finish();
  Value x = input(kWidth);
  x = b.attention(x, x, x, {kHeadDim, 0.3F});
  for (int layer = 0; layer < 2; ++layer) x = x + b.attend(x, b.crossState(2, kHeadDim, kFrames), 2);
  const Translation model{std::move(encoder), b.finish(x), random.vector(kFrames * kWidth)};

  for (const KvType kv : {KvType::kF32, KvType::kF16, KvType::kQ8}) {
    SCOPED_TRACE(::testing::Message() << "state type " << static_cast<int>(kv));
    const Floats whole = model.run(*backend(1), kv, 64, 4);
    expectNear(whole, model.run(*makeReferenceBackend(), kv, 16, 2), 5e-5, kWidth);
    EXPECT_TRUE(model.run(*backend(2), kv, 8, 1) == whole);
  }
}

TEST_P(OpSuite, SeesTheLastFrameFromTheFirstToken) {
  constexpr int kWidth = Translation::kWidth;
  const Value frames = b.input(kWidth);
  b.storeKv(frames, frames, Translation::kHeadDim, 0);
  Program encoder = b.finish();
  const Value x = input(kWidth);
  b.storeKv(x, x, Translation::kHeadDim, 0);
  // With a scale of zero, every token gets the mean of the ten frames.
  Floats clip(10 * kWidth);
  std::fill(clip.end() - kWidth, clip.end(), 30);
  const Translation model{std::move(encoder), b.finish(b.attend(x, b.crossState(2, Translation::kHeadDim, 10), 0)),
                          clip};
  for (const auto& each : {backend(2), makeReferenceBackend()}) {
    expectNear(model.run(*each, KvType::kF16, 4, 1), Floats(Translation::kLength * kWidth, 3), 1e-6, kWidth);
  }
}

}  // namespace
}  // namespace reprise::testing
