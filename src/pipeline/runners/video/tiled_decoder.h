#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "models/video/video_decoder.h"
#include "pipeline/runners/stage_model.h"

namespace reprise::video {

// In latents.
struct Tiling {
  int size = 0;
  int overlap = 0;  // the least
};

// Where each tile starts along a side. All are equally long, and share out the overlap that this leaves over.
std::vector<int> tileStarts(int length, Tiling tiling);

// Decodes a clip as the reference does: in chunks of time and in tiles, each of which fades into the next.
class TiledDecoder {
 public:
  struct Latents {
    const float* data = nullptr;  // [frame][y][x][channel]
    int frames = 0;               // 5 n + 2
    int height = 0;
    int width = 0;
  };

  // For latents of up to this height and width.
  TiledDecoder(VideoDecoder model, Tiling tiling, int height, int width);

  int channels() const { return model_.channels; }
  int scale() const { return model_.scale; }
  uint64_t memoryBytes(const Backend& backend) const;
  void load(const Backend& backend, const LoadProgress& progress = {});

  // The latents are borrowed.
  void start(Latents latents);
  int tileCount() const { return chunks() * static_cast<int>(tops_.size() * lefts_.size()); }
  int tilesDone() const { return done_; }

  // Decodes the next tile, unless it is abandoned. After a chunk's last tile it gives that chunk's frames, as
  // [frame][y][x][colour] from 0 to 1, which are valid until the next call. It allocates nothing.
  std::span<const float> advance(const std::function<bool()>& abandoned);

 private:
  int chunks() const { return latents_.frames / kChunkLatents; }
  int tileHeight() const { return std::min(tiling_.size, latents_.height); }
  int tileWidth() const { return std::min(tiling_.size, latents_.width); }
  size_t frameFloats(int height, int width) const;
  size_t mostTileFloats() const;

  void feed(int chunk, int top, int left);
  void unpack(std::span<float> tile) const;
  void stitch(int line, int column);
  std::span<const float> joinChunk(int chunk);

  VideoDecoder model_;
  Tiling tiling_;
  int mostHeight_;
  int mostWidth_;
  pipeline::StageModel transformer_;
  // Neighbours are blended as they were decoded, so each column's last tile is kept.
  std::vector<float> tile_;
  std::vector<std::vector<float>> lastInColumn_;
  std::vector<float> chunk_;
  std::vector<float> tail_;  // of the chunk before

  Latents latents_;
  std::vector<int> tops_;
  std::vector<int> lefts_;
  int done_ = 0;
};

}  // namespace reprise::video
