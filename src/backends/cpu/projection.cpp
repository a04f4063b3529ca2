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

InputTile ProjectionInput::tileAt(const Kernels& kernels, int firstRow) const {
  return {blocks + static_cast<size_t>(firstRow) * (columns / kSliceColumns), floats[firstRow], floats.stride,
          std::min(kernels.tileRows, rows - firstRow)};
}

void project(const Worker& worker, const BoundProjection& projection, const ProjectionInput& input, Range panels) {
  const Kernels& kernels = worker.kernels;
  const ThreadScratch& own = worker.own();
  const int step = kProductFloats / kPanelChannels / std::bit_ceil<unsigned>(std::min(input.rows, kernels.tileRows));
  for (int panel = panels.begin; panel < panels.end; panel += step) {
    const int count = std::min(step, panels.end - panel);
    const int channel = panel * kPanelChannels;
    const auto from = [channel](const float* row) { return row == nullptr ? nullptr : row + channel; };
    for (int firstRow = 0; firstRow < input.rows; firstRow += kernels.tileRows) {
      const InputTile tile = input.tileAt(kernels, firstRow);
      const auto multiply = [&](const PackedMatrix& matrix, float* out) {
        kernels.multiply[static_cast<size_t>(matrix.type)]({matrix.panel(panel), count, input.columns, tile, out});
      };
      if (projection.gate != nullptr) multiply(*projection.gate, own.gateProducts);
      multiply(*projection.map, own.products);
      for (int row = 0; row < tile.rows; ++row) {
        const int offset = row * count * kPanelChannels;
        kernels.finish({.product = own.products + offset,
                        .bias = from(projection.bias),
                        .gateProduct = projection.gate == nullptr ? nullptr : own.gateProducts + offset,
                        .gateBias = from(projection.gateBias),
                        .activation = projection.activation,
                        .residual = from(projection.residual[firstRow + row]),
                        .out = projection.out[firstRow + row] + channel,
                        .count = std::min(count * kPanelChannels, projection.map->channels - channel)});
      }
    }
  }
}

}  // namespace reprise::cpu
