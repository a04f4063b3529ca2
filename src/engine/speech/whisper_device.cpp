#include "engine/speech/whisper_device.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/half.h"
#include "base/numbers.h"
#include "base/unaligned.h"
#include "device/sizing.h"

namespace reprise {
namespace {

constexpr int kPageSize = 64;
constexpr int kTextGroup = 0;
constexpr int kAudioGroup = 1;

StepLimits encoderLimits(const Whisper& model, WhisperDevice::Sizes sizes) {
  return {.maxRows = model.encoderRows,
          .maxSequences = 1,
          .context = model.encoderRows,
          .pageSize = kPageSize,
          .pages = {ceilDiv(model.encoderRows, kPageSize)},
          .kv = sizes.kv};
}

StepLimits decoderLimits(const Whisper& model, WhisperDevice::Sizes sizes) {
  return {.maxRows = model.context,
          .maxOutputs = 1,
          .maxSequences = 1,
          .context = model.context,
          .pageSize = kPageSize,
          .pages = {sizes.streams * ceilDiv(model.context, kPageSize),
                    sizes.streams * ceilDiv(model.encoderRows, kPageSize)},
          .kv = sizes.kv};
}

size_t featureCount(const Whisper& model) {
  return static_cast<size_t>(model.encoderRows) * Whisper::kFramesPerRow * model.melBins;
}

bool isHalf(float value) {
  const float size = std::abs(value);
  // A half has 13 bits fewer. It is a multiple of 2^-24, as floats are from 0.5 up, so the addition must lose nothing.
  const bool fewBits = (std::bit_cast<uint32_t>(value) & 0x1FFFU) == 0;
  const bool onGrid = (size + 0.5F) - 0.5F == size;
  return (static_cast<int>(fewBits) & static_cast<int>(onGrid) & static_cast<int>(size <= kHalfMax)) != 0;
}

bool holdsOnlyHalves(std::span<const std::byte> floats) {
  // A run of fixed length, with no branch in it, becomes vector instructions.
  constexpr size_t kRun = 256 * sizeof(float);
  const auto misfits = [&](size_t bytes) {
    int count = 0;
    for (size_t at = 0; at < bytes; at += sizeof(float)) count += isHalf(loadUnaligned<float>(&floats[at])) ? 0 : 1;
    return count;
  };
  for (; floats.size() >= kRun; floats = floats.subspan(kRun)) {
    if (misfits(kRun) > 0) return false;
  }
  return misfits(floats.size()) == 0;
}

}  // namespace

Program withExactHalves(Program program) {
  for (auto& [source, type] : program.weights) {
    if (type != DType::kF32 || source.type() != DType::kF32) continue;
    if (holdsOnlyHalves(source.tensor().bytes)) type = DType::kF16;
    if (const auto& file = source.tensor().file) file->release();
  }
  return program;
}

uint64_t WhisperDevice::memoryBytes(const Whisper& model, const Backend& backend, Sizes sizes) {
  // The step's inputs hold a copy of the features.
  return bytesOf(model.encoder, backend, encoderLimits(model, sizes)) +
         bytesOf(model.decoder, backend, decoderLimits(model, sizes)) + 2 * featureCount(model) * sizeof(float);
}

WhisperDevice::WhisperDevice(const Whisper& model, const Backend& backend, Sizes sizes, const LoadProgress& progress)
    : sizes_(sizes),
      encoderLimits_(encoderLimits(model, sizes)),
      decoderLimits_(decoderLimits(model, sizes)),
      encoderInputs_(model.encoder, encoderLimits_),
      decoderInputs_(model.decoder, decoderLimits_),
      features_(featureCount(model)) {
  const Program encoder = withExactHalves(model.encoder);
  const Program decoder = withExactHalves(model.decoder);
  const MemoryNeed encoderNeed = backend.measure(encoder, encoderLimits_);
  const uint64_t total = encoderNeed.weights + backend.measure(decoder, decoderLimits_).weights;
  const auto after = [&](uint64_t before) -> LoadProgress {
    if (!progress) return {};
    return [&, before](uint64_t done, uint64_t /*ofOne*/) { progress(std::min(before + done, total), total); };
  };
  encoder_ = backend.bind(encoder, encoderLimits_, after(0));
  decoder_ = backend.bind(decoder, decoderLimits_, after(encoderNeed.weights));
  page_.resize(encoderNeed.perBlock.front());
  for (int page = 0; page < std::ranges::max(decoderLimits_.pages); ++page) pages_.push_back(PageId{page});
}

std::span<const PageId> WhisperDevice::pagesOf(int stream, int group) const {
  const size_t count = decoderLimits_.pages[group] / sizes_.streams;
  return std::span(pages_).subspan(stream * count, count);
}

bool WhisperDevice::encode(int stream, const std::function<bool()>& interrupt) {
  const std::array tables = {pagesOf(0, kAudioGroup)};
  encoderInputs_.clear();
  encoderInputs_.addRows(encoderLimits_.maxRows, {tables});
  for (int row = 0; row < encoderLimits_.maxRows; ++row) {
    const std::span<float> input = encoderInputs_.input(InputId{0}, row);
    std::ranges::copy(features().subspan(row * input.size(), input.size()), input.begin());
  }
  bool stopped = false;
  const auto stops = [&] { return stopped = stopped || (interrupt && interrupt()); };
  encoderInputs_.abandonWhen(std::cref(stops));
  encoder_->step(encoderInputs_);
  if (stopped) return false;
  int32_t from = 0;
  for (const PageId to : pagesOf(stream, kAudioGroup)) {
    encoder_->readState(0, from++, page_);
    decoder_->writeState(kAudioGroup, static_cast<int32_t>(to), page_);
  }
  return true;
}

std::span<const float> WhisperDevice::decode(int stream, std::span<const int32_t> tokens, int firstPosition) {
  const std::array tables = {pagesOf(stream, kTextGroup), pagesOf(stream, kAudioGroup)};
  decoderInputs_.clear();
  decoderInputs_.add(tokens, firstPosition, {tables}, 1);
  return decoder_->step(decoderInputs_)[0];
}

}  // namespace reprise
