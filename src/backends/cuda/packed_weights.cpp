#include "backends/cuda/packed_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/system.h"
#include "base/thread_pool.h"
#include "base/unaligned.h"
#include "formats/codec.h"

namespace reprise::cuda {
namespace {

size_t panelBytesOf(const PackedMatrix& matrix) { return formatOf(matrix.type).panelBytes(slicesOf(matrix.columns)); }

// Deals one channel's bytes out to the places of its 16-byte words.
void interleave(const void* bytes, size_t count, int channel, std::byte* field) {
  const size_t each = std::min<size_t>(count, kWordBytes);
  for (size_t first = 0; first < count; first += kWordBytes) {
    std::memcpy(field + first * kPanelChannels + channel * each, static_cast<const std::byte*>(bytes) + first, each);
  }
}

template <int Plane>
void packPlane(const Format& format, const uint8_t* codes, int channel, std::byte* slice) {
  if ((format.bits & Plane) == 0) return;
  constexpr uint32_t kMask = ((1U << Plane) - 1) * 0x01010101;
  constexpr uint32_t kSigns = Plane == 8 ? 0x80808080 : 0;
  std::array<uint32_t, Plane> words{};
  for (int quad = 0; quad < kSliceColumns / 4; ++quad) {
    const uint32_t field = (loadUnaligned<uint32_t>(codes + 4 * quad) ^ kSigns) >> format.bitsBefore(Plane) & kMask;
    words[quad * Plane / 8] |= field << (quad * Plane % 8);
  }
  interleave(words.data(), sizeof words, channel, slice + format.planeOffset(Plane));
}

uint32_t groupScalesOf(const Format& format, const IntegerBlock& block, int slice) {
  const auto scale = [&](int group) { return static_cast<uint8_t>(block.groupScale[group]); };
  const auto min = [&](int group) { return format.hasMin ? static_cast<uint8_t>(block.groupMin[group]) : 0; };
  if (!format.halved) return scale(slice) | min(slice) << 8;
  return (scale(2 * slice) | min(2 * slice) << 4) | (scale(2 * slice + 1) | min(2 * slice + 1) << 4) << 8;
}

void packQuantized(const Format& format, const std::byte* row, int slices, int channel, std::byte* panel) {
  const int slicesPerBlock = format.grouped ? kSlicesPerBlock : 1;
  IntegerBlock block{};
  for (int index = 0; index < slices / slicesPerBlock; ++index) {
    unpackBlock(format.type, row + index * infoOf(format.type).blockBytes, block);
    const uint32_t blockScales = block.scale | uint32_t{block.minScale} << 16;
    if (format.grouped) storeUnaligned(panel + format.blockScaleOffset(slices, index) + 4 * channel, blockScales);
    for (int i = 0; i < slicesPerBlock; ++i) {
      std::byte* slice = panel + (index * slicesPerBlock + i) * format.sliceBytes();
      const uint8_t* codes = &block.code[i * kSliceColumns];
      packPlane<8>(format, codes, channel, slice);
      packPlane<4>(format, codes, channel, slice);
      packPlane<2>(format, codes, channel, slice);
      packPlane<1>(format, codes, channel, slice);
      const uint32_t scales = format.grouped ? groupScalesOf(format, block, i) : blockScales;
      interleave(&scales, format.scaleBytes(), channel, slice + format.codeBytes());
    }
  }
}

void packPanel(const Weight& weight, int panel, std::span<std::byte> packed) {
  const Format format = formatOf(weight.type);
  const int columns = static_cast<int>(weight.source.cols());
  const int64_t first = int64_t{panel} * kPanelChannels;
  Matrix::RowScratch scratch;
  std::vector<std::byte> padded(format.quantized ? 0 : storedBytes(weight.type, roundUp(columns, kSliceColumns)));
  std::ranges::fill(packed, std::byte{0});
  for (int channel = 0; channel < std::min<int64_t>(kPanelChannels, weight.source.rows() - first); ++channel) {
    const std::byte* row = weight.source.rowAs(weight.type, first + channel, scratch);
    if (format.quantized) {
      packQuantized(format, row, slicesOf(columns), channel, packed.data());
    } else {
      std::memcpy(padded.data(), row, storedBytes(weight.type, columns));
      interleave(padded.data(), padded.size(), channel, packed.data());
    }
  }
}

std::vector<bool> expertWeights(const Program& program) {
  std::vector<bool> marks(program.weights.size());
  for (const Op& op : program.ops) {
    const auto* layer = std::get_if<ExpertsOp>(&op);
    if (layer == nullptr) continue;
    for (const Expert& expert : layer->experts) {
      for (const WeightId id : {expert.up, expert.down, expert.gate.value_or(expert.up)}) {
        marks[static_cast<size_t>(id)] = true;
      }
    }
  }
  return marks;
}

PackedMatrix place(const Weight& weight, bool whole, size_t pieceBytes, Placer& placer) {
  PackedMatrix matrix{weight.type, static_cast<int>(weight.source.rows()), static_cast<int>(weight.source.cols())};
  const size_t panelBytes = panelBytesOf(matrix);
  const size_t panels = ceilDiv(matrix.channels, kPanelChannels);
  const size_t perPiece =
      whole ? panels : std::min(panels, std::max<size_t>(pieceBytes / panelBytes / kTilePanels, 1) * kTilePanels);
  matrix.pieceChannels = static_cast<int>(perPiece) * kPanelChannels;
  for (size_t first = 0; first < panels; first += perPiece) {
    matrix.pieces.push_back(placer.weights(std::min(perPiece, panels - first) * panelBytes));
  }
  return matrix;
}

// Packs and uploads a batch of panels at a time, and lets their source's pages go.
class Uploader {
 public:
  Uploader(Stream& stream, uint64_t total, const LoadProgress& progress)
      : stream_(stream), total_(total), progress_(progress), pool_(total > kPackingBytes ? usableCores() : 1) {}

  void upload(const Weight& weight, const PackedMatrix& matrix) {
    const size_t bytes = panelBytesOf(matrix);
    const int panels = ceilDiv(matrix.channels, kPanelChannels);
    const int perPiece = matrix.pieceChannels / kPanelChannels;
    const size_t sourceBytes = kPanelChannels * storedBytes(weight.source.type(), matrix.columns);
    const auto perBatch = static_cast<int>(ceilDiv(kPackingBytes / 4, std::max(bytes, sourceBytes)));
    for (int first = 0, count = 0; first < panels; first += count) {
      count = std::min({perBatch, panels - first, perPiece - first % perPiece});
      batch_.resize(count * bytes);
      pool_.run([&](int /*thread*/) {
        for (int i = pool_.nextTask(); i < count; i = pool_.nextTask()) {
          packPanel(weight, first + i, std::span(batch_).subspan(i * bytes, bytes));
        }
      });
      stream_.upload(matrix.pieces[first / perPiece] + first % perPiece * bytes, batch_.data(), batch_.size());
      stream_.synchronize();
      if (const auto& file = weight.source.tensor().file) file->release();
      done_ += batch_.size();
      if (progress_) progress_(done_, total_);
    }
  }

 private:
  Stream& stream_;
  uint64_t total_;
  uint64_t done_ = 0;
  const LoadProgress& progress_;
  ThreadPool pool_;
  std::vector<std::byte> batch_;
};

}  // namespace

std::vector<PackedMatrix> packWeights(const Program& program, Placer& placer, size_t pieceBytes,
                                      const LoadProgress& progress) {
  const std::vector<bool> whole = expertWeights(program);
  std::vector<PackedMatrix> matrices;
  uint64_t total = 0;
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const PackedMatrix& matrix = matrices.emplace_back(place(program.weights[i], whole[i], pieceBytes, placer));
    total += ceilDiv(matrix.channels, kPanelChannels) * panelBytesOf(matrix);
  }
  if (placer.stream() == nullptr) return matrices;
  Uploader uploader(*placer.stream(), total, progress);
  for (size_t i = 0; i < matrices.size(); ++i) uploader.upload(program.weights[i], matrices[i]);
  return matrices;
}

Factors packFactors(const LowRank& update, Placer& placer) {
  const auto rank = static_cast<size_t>(update.down.rows());
  const auto channels = static_cast<size_t>(update.up.rows());
  const size_t stride = roundUp<size_t>(update.down.cols(), kSliceColumns);
  const size_t floats = rank * (stride + channels);
  std::byte* place = placer.weights(sizeof(float) * floats);
  if (Stream* stream = placer.stream()) {
    std::vector<float> both(floats);
    for (size_t i = 0; i < rank; ++i) {
      update.down.readRow(static_cast<int64_t>(i), std::span(both).subspan(i * stride, update.down.cols()));
    }
    const std::vector<float> up = update.up.readAll();
    for (size_t i = 0; i < up.size(); ++i) both[rank * stride + i % rank * channels + i / rank] = update.scale * up[i];
    stream->upload(place, both.data(), sizeof(float) * floats);
    if (const auto& file = update.up.tensor().file) file->release();
  }
  return {Placer::offsetBy<float>(place, 0), Placer::offsetBy<float>(place, sizeof(float) * rank * stride),
          static_cast<int>(rank), static_cast<int>(channels)};
}

}  // namespace reprise::cuda
