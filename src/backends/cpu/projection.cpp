#include "backends/cpu/projection.h"

#include <algorithm>
#include <bit>

namespace reprise::cpu {

void ProjectionInput::quantizeRow(const Kernels& kernels, int row) const {
  const int inTile = row % kernels.tileRows;
  const int firstRow = row - inTile;
  kernels.quantize(floats[row], columns, blocks + static_cast<size_t>(firstRow) * (columns / kSliceColumns) + inTile,
                   std::min(kernels.tileRows, rows - firstRow));
}

InputTile ProjectionInput::tileAt(const Kernels& kernels, Range part) const {
  const int inTile = part.begin % kernels.tileRows;
  const int firstRow = part.begin - inTile;
  return {.blocks = blocks + static_cast<size_t>(firstRow) * (columns / kSliceColumns) + inTile,
          .blockStride = std::min(kernels.tileRows, rows - firstRow),
          .floats = floats[part.begin],
          .floatStride = floats.stride,
          .rows = part.end - part.begin};
}

void project(const Worker& worker, const BoundProjection& projection, const ProjectionInput& input, Range panels,
             Range rows) {
  const Kernels& kernels = worker.kernels;
  const ThreadScratch& own = worker.own();
  const bool gated = projection.gate.matrix != nullptr;
  const int step = kProductFloats / kPanelChannels / std::bit_ceil<unsigned>(std::min(input.rows, kernels.tileRows));
  for (int panel = panels.begin; panel < panels.end; panel += step) {
    const int count = std::min(step, panels.end - panel);
    const int channel = panel * kPanelChannels;
    const auto from = [channel](const float* row) { return row == nullptr ? nullptr : row + channel; };
    for (int firstRow = rows.begin; firstRow < rows.end; firstRow += kernels.tileRows) {
      const Range tileRows{firstRow, std::min(firstRow + kernels.tileRows, rows.end)};
      const InputTile tile = input.tileAt(kernels, tileRows);
      const auto multiply = [&](const BoundAffine& affine, float* out) {
        const PackedMatrix& matrix = *affine.matrix;
        const auto forEachUp = [&](auto body) {
          if (affine.ups == nullptr || !input.adapted) return;
          input.forEachAdapterRun(worker, tileRows, [&](size_t adapter, Range run) {
            if (affine.ups[adapter].rank > 0) body(affine.ups[adapter], run);
          });
        };
        forEachUp([&](const UpMatrix& up, Range run) {
          // A later tile of one adapter is most likely a prompt's, whose first tile has fetched these.
          if (firstRow > rows.begin && run.end - run.begin == kernels.tileRows) return;
          prefetch(up.data + panel * up.panelBytes(), count * up.panelBytes());
        });
        kernels.multiply[static_cast<size_t>(matrix.type)]({matrix.panel(panel), count, input.columns, tile, out});
        forEachUp([&](const UpMatrix& up, Range run) {
          kernels.addUp({up, panel, count, worker.scratch.reduced.from(run.begin), run.end - run.begin,
                         out + (run.begin - firstRow) * count * kPanelChannels});
        });
      };
      if (gated) multiply(projection.gate, own.gateProducts);
      multiply(projection.map, own.products);
      for (int row = 0; row < tile.rows; ++row) {
        const int offset = row * count * kPanelChannels;
        kernels.finish({.product = own.products + offset,
                        .bias = from(projection.map.bias),
                        .gateProduct = gated ? own.gateProducts + offset : nullptr,
                        .gateBias = from(projection.gate.bias),
                        .activation = projection.activation,
                        .residual = from(projection.residual[firstRow + row]),
                        .out = projection.out[firstRow + row] + channel,
                        .count = std::min(count * kPanelChannels, projection.map.matrix->channels - channel)});
      }
    }
  }
}

}  // namespace reprise::cpu
