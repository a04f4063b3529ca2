#include "pipeline/runners/video/tiled_decoder.h"

#include <numbers>
#include <utility>

#include "base/numbers.h"
#include "pipeline/runners/video/clip.h"

namespace reprise::video {
namespace {

constexpr int kColours = 3;
// A chunk is decoded together with the start of the next.
constexpr int kLatentsAtOnce = kChunkLatents + kTailLatents;
constexpr int kFramesAtOnce = kChunkFrames + kTailFrames;

// Where a frame lies among the four that each latent frame gives. Of a chunk's first latent, only the last is one.
int decodedFrameOf(int frame) { return frame + (kFramesPerLatent - 1) * (1 + frame / kChunkFrames); }

// `to` gains on `from` over `length` places, of which this is one.
void fadeIn(std::span<float> to, const float* from, int place, int length) {
  const float share = static_cast<float>(place) / static_cast<float>(length);
  for (float& value : to) value = *from++ * (1 - share) + value * share;
}

float centreOf(int index, int count) {
  return 2 * std::numbers::pi_v<float> * (static_cast<float>(2 * index + 1) / static_cast<float>(count) - 1);
}

int mostTileRows(const VideoDecoder& model, Tiling tiling, int height, int width) {
  return kLatentsAtOnce * std::min(tiling.size, height) * std::min(tiling.size, width) +
         static_cast<int>(model.suffix.size());
}

}  // namespace

std::vector<int> tileStarts(int length, Tiling tiling) {
  if (length <= tiling.size) return {0};
  const int gaps = ceilDiv(length - tiling.size, tiling.size - tiling.overlap);
  const int spare = gaps * (tiling.size - tiling.overlap) - (length - tiling.size);
  std::vector starts = {0};
  for (int gap = 0; gap < gaps; ++gap) {
    starts.push_back(starts.back() + tiling.size - tiling.overlap - spare / gaps - (gap < spare % gaps ? 1 : 0));
  }
  return starts;
}

TiledDecoder::TiledDecoder(VideoDecoder model, Tiling tiling, int height, int width)
    : model_(std::move(model)),
      tiling_(tiling),
      mostHeight_(height),
      mostWidth_(width),
      transformer_(std::move(model_.program), pipeline::oneSequenceOf(mostTileRows(model_, tiling, height, width))),
      lastInColumn_(tileStarts(width, tiling).size()) {}

size_t TiledDecoder::frameFloats(int height, int width) const {
  return static_cast<size_t>(height) * scale() * width * scale() * kColours;
}

size_t TiledDecoder::mostTileFloats() const {
  return kFramesAtOnce * frameFloats(std::min(tiling_.size, mostHeight_), std::min(tiling_.size, mostWidth_));
}

uint64_t TiledDecoder::memoryBytes(const Backend& backend) const {
  const size_t floats = (lastInColumn_.size() + 1) * mostTileFloats() +
                        (kFramesAtOnce + kTailFrames) * frameFloats(mostHeight_, mostWidth_);
  return transformer_.bytes(backend) + floats * sizeof(float);
}

void TiledDecoder::load(const Backend& backend, const LoadProgress& progress) {
  transformer_.load(backend, progress);
  tile_.resize(mostTileFloats());
  for (std::vector<float>& tile : lastInColumn_) tile.resize(mostTileFloats());
  chunk_.resize(kFramesAtOnce * frameFloats(mostHeight_, mostWidth_));
  tail_.resize(kTailFrames * frameFloats(mostHeight_, mostWidth_));
}

// Every tile has the same rows at the same positions, from -1 to 1 turn along each of its sides.
void TiledDecoder::start(Latents latents) {
  latents_ = latents;
  tops_ = tileStarts(latents.height, tiling_);
  lefts_ = tileStarts(latents.width, tiling_);
  done_ = 0;
  const int height = tileHeight();
  const int width = tileWidth();
  const int count = kLatentsAtOnce * height * width;
  StepInputs& inputs = transformer_.inputs();
  inputs.clear();
  inputs.addRows(count + static_cast<int>(model_.suffix.size()));
  for (int row = 0; row < inputs.rows(); ++row) {
    Position position{};
    if (row < count) {
      position = {centreOf(row / width / height, kLatentsAtOnce), centreOf(row / width % height, height),
                  centreOf(row % width, width)};
    } else {
      inputs.setFeatures(row, model_.suffix[row - count]);
    }
    writeAngles(position, model_.frequencies, inputs.input(VideoDecoder::kAngles, row));
  }
}

void TiledDecoder::feed(int chunk, int top, int left) {
  int row = 0;
  for (int frame = chunk * kChunkLatents; frame < chunk * kChunkLatents + kLatentsAtOnce; ++frame) {
    for (int y = top; y < top + tileHeight(); ++y) {
      for (int x = left; x < left + tileWidth(); ++x) {
        const size_t place = (static_cast<size_t>(frame) * latents_.height + y) * latents_.width + x;
        std::copy_n(latents_.data + place * channels(), channels(),
                    transformer_.inputs().input(VideoDecoder::kLatent, row++).begin());
      }
    }
  }
}

// From a box of pixels for each row, to [frame][y][x][colour].
void TiledDecoder::unpack(std::span<float> tile) const {
  const ValueRows boxes = transformer_.result();
  const int side = scale();
  float* out = tile.data();
  for (int frame = 0; frame < kFramesAtOnce; ++frame) {
    const int decoded = decodedFrameOf(frame);
    for (int y = 0; y < tileHeight() * side; ++y) {
      const int firstRow = (decoded / kFramesPerLatent * tileHeight() + y / side) * tileWidth();
      const int line = (decoded % kFramesPerLatent * side + y % side) * side;
      for (int x = 0; x < tileWidth() * side; ++x) {
        const std::span<const float> box = boxes[firstRow + x / side];
        for (int colour = 0; colour < kColours; ++colour) {
          *out++ = box[colour * kFramesPerLatent * side * side + line + x % side];
        }
      }
    }
  }
}

// Puts the new tile into the chunk, up to where the next ones start. It fades in from above, and then from the left.
void TiledDecoder::stitch(int line, int column) {
  const int side = scale();
  const int height = tileHeight() * side;
  const int width = tileWidth() * side;
  const auto overlapBefore = [&](const std::vector<int>& starts, int index) {
    return index > 0 && index < std::ssize(starts) ? (starts[index - 1] + tiling_.size - starts[index]) * side : 0;
  };
  const int above = overlapBefore(tops_, line);
  const int beside = overlapBefore(lefts_, column);
  const int keptWidth = width - overlapBefore(lefts_, column + 1);
  for (size_t frame = 0; frame < kFramesAtOnce; ++frame) {
    const auto pixel = [&](const std::vector<float>& tile, int y, int x) {
      return &tile[((frame * height + y) * width + x) * kColours];
    };
    for (int y = 0; y < height - overlapBefore(tops_, line + 1); ++y) {
      const size_t first =
          (((frame * latents_.height + tops_[line]) * side + y) * latents_.width + lefts_[column]) * side;
      const std::span<float> out =
          std::span(chunk_).subspan(first * kColours, static_cast<size_t>(keptWidth) * kColours);
      std::copy_n(pixel(tile_, y, 0), out.size(), out.begin());
      if (y < above) fadeIn(out, pixel(lastInColumn_[column], height - above + y, 0), y, above);
      for (int x = 0; x < std::min(beside, keptWidth); ++x) {
        fadeIn(out.subspan(static_cast<size_t>(x) * kColours, kColours),
               pixel(lastInColumn_[column - 1], y, width - beside + x), x, beside);
      }
    }
  }
  std::swap(tile_, lastInColumn_[column]);
}

// A chunk fades in from the tail of the one before. Only the last chunk's tail is shown as it is.
std::span<const float> TiledDecoder::joinChunk(int chunk) {
  const size_t size = frameFloats(latents_.height, latents_.width);
  const std::span<float> frames = std::span(chunk_).first(kFramesAtOnce * size);
  for (int frame = 0; chunk > 0 && frame < kTailFrames; ++frame) {
    fadeIn(frames.subspan(frame * size, size), &tail_[frame * size], frame, kTailFrames);
  }
  std::ranges::copy(frames.last(kTailFrames * size), tail_.begin());
  for (float& value : frames) value = value > 0 ? std::min(value, 1.0F) : 0;
  return chunk + 1 < chunks() ? frames.first(kChunkFrames * size) : frames;
}

std::span<const float> TiledDecoder::advance(const std::function<bool()>& abandoned) {
  const auto columns = static_cast<int>(lefts_.size());
  const int perChunk = static_cast<int>(tops_.size()) * columns;
  const int chunk = done_ / perChunk;
  const int line = done_ % perChunk / columns;
  const int column = done_ % columns;
  feed(chunk, tops_[line], lefts_[column]);
  if (!transformer_.step(abandoned)) return {};
  unpack(tile_);
  stitch(line, column);
  return ++done_ % perChunk == 0 ? joinChunk(chunk) : std::span<const float>();
}

}  // namespace reprise::video
