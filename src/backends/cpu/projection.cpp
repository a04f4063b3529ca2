#include "backends/cpu/projection.h"

#include <algorithm>
#include <bit>

namespace reprise::cpu {
namespace {

// A row's first block, and the step to its next.
struct RowPlace {
  InputBlock* blocks;
  int stride;
};

RowPlace placeOf(const ProjectionInput& input, const Kernels& kernels, int row) {
  const int inTile = row % kernels.tileRows;
  const int firstRow = row - inTile;
  return {input.blocks + static_cast<size_t>(firstRow) * (input.columns / kSliceColumns) + inTile,
          std::min(kernels.tileRows, input.rows - firstRow)};
}

size_t unpackedPanelBytes(const PackedMatrix* matrix) {
  if (matrix == nullptr || !unpacks(matrix->type)) return 0;
  return static_cast<size_t>(matrix->columns / kSliceColumns) * UnpackedSlice(infoOf(matrix->type)).bytes;
}

// How many panels of both matrices can be unpacked at a time, or 0 where they are better left as they are.
int panelsToUnpack(const BoundProjection& projection, int rows) {
  const size_t bytes = unpackedPanelBytes(projection.map.matrix) + unpackedPanelBytes(projection.gate.matrix);
  if (rows < kUnpackingRows || bytes == 0) return 0;
  return static_cast<int>(kUnpackedBytes / bytes) / kPanelPair * kPanelPair;
}

// Some panels of one matrix, which tiles of rows go through in turn.
class PanelRun {
 public:
  // Given `room`, it unpacks them there if their type is one to unpack.
  PanelRun(const Worker& worker, const BoundAffine& affine, const ProjectionInput& input, Range panels, std::byte* room)
      : worker_(worker), affine_(affine), input_(input), first_(panels.begin), count_(panels.end - panels.begin) {
    if (room == nullptr || unpackedPanelBytes(affine.matrix) == 0) return;
    kernels().unpack(affine.matrix->panel(first_), count_, input.columns, room);
    unpacked_ = room;
  }

  void multiply(Range rows, bool firstTile, float* out) const {
    const int tileRows = worker_.kernels.tileRows;
    forEachUp(rows, [&](const UpMatrix& up, Range run) {
      // A later tile of one adapter is most likely a prompt's, whose first tile has fetched these.
      if (!firstTile && run.end - run.begin == tileRows) return;
      prefetch(up.data + first_ * up.panelBytes(), count_ * up.panelBytes());
    });
    const InputTile tile = input_.tileAt(worker_.kernels, rows);
    if (unpacked_ != nullptr && tile.rows == tileRows) {
      kernels().multiplyUnpacked({unpacked_, count_, input_.columns, tile, out});
    } else {
      kernels().multiply({affine_.matrix->panel(first_), count_, input_.columns, tile, out});
    }
    forEachUp(rows, [&](const UpMatrix& up, Range run) {
      worker_.kernels.addUp({up, first_, count_, worker_.scratch.reduced.from(run.begin), run.end - run.begin,
                             out + (run.begin - rows.begin) * count_ * kPanelChannels});
    });
  }

 private:
  const MatrixKernels& kernels() const { return worker_.kernels.matrix[static_cast<size_t>(affine_.matrix->type)]; }

  template <class Body>
  void forEachUp(Range rows, Body body) const {
    if (affine_.ups == nullptr || !input_.adapted) return;
    input_.forEachAdapterRun(worker_, rows, [&](size_t adapter, Range run) {
      if (affine_.ups[adapter].rank > 0) body(affine_.ups[adapter], run);
    });
  }

  const Worker& worker_;
  const BoundAffine& affine_;
  const ProjectionInput& input_;
  int first_;
  int count_;
  const std::byte* unpacked_ = nullptr;
};

}  // namespace

void ProjectionInput::quantizeRow(const Kernels& kernels, int row) const {
  const RowPlace place = placeOf(*this, kernels, row);
  kernels.quantize(floats[row], columns, place.blocks, place.stride);
}

InputTile ProjectionInput::tileAt(const Kernels& kernels, Range part) const {
  const RowPlace place = placeOf(*this, kernels, part.begin);
  return {.blocks = place.blocks,
          .blockStride = place.stride,
          .floats = floats[part.begin],
          .floatStride = floats.stride,
          .rows = part.end - part.begin};
}

void project(const Worker& worker, const BoundProjection& projection, const ProjectionInput& input, Range panels,
             Range rows) {
  const Kernels& kernels = worker.kernels;
  const ThreadScratch& own = worker.own();
  const bool gated = projection.gate.matrix != nullptr;
  const int held = kProductFloats / kPanelChannels / std::bit_ceil<unsigned>(std::min(input.rows, kernels.tileRows));
  const int unpacked = std::min(held, panelsToUnpack(projection, rows.end - rows.begin));
  std::byte* const room = unpacked > 0 ? own.unpacked : nullptr;
  std::byte* const gateRoom = room + unpacked * unpackedPanelBytes(projection.map.matrix);
  const int step = unpacked > 0 ? unpacked : held;
  for (int panel = panels.begin; panel < panels.end; panel += step) {
    const int count = std::min(step, panels.end - panel);
    const PanelRun gate(worker, projection.gate, input, {panel, panel + count}, gateRoom);
    const PanelRun map(worker, projection.map, input, {panel, panel + count}, room);
    const int channel = panel * kPanelChannels;
    const auto from = [channel](const float* row) { return row == nullptr ? nullptr : row + channel; };
    for (int firstRow = rows.begin; firstRow < rows.end; firstRow += kernels.tileRows) {
      const Range tile{firstRow, std::min(firstRow + kernels.tileRows, rows.end)};
      if (gated) gate.multiply(tile, firstRow == rows.begin, own.gateProducts);
      map.multiply(tile, firstRow == rows.begin, own.products);
      for (int row = tile.begin; row < tile.end; ++row) {
        const int offset = (row - firstRow) * count * kPanelChannels;
        kernels.finish({.product = own.products + offset,
                        .bias = from(projection.map.bias),
                        .gateProduct = gated ? own.gateProducts + offset : nullptr,
                        .gateBias = from(projection.gate.bias),
                        .activation = projection.activation,
                        .residual = from(projection.residual[row]),
                        .out = projection.out[row] + channel,
                        .count = std::min(count * kPanelChannels, projection.map.matrix->channels - channel)});
      }
    }
  }
}

}  // namespace reprise::cpu
