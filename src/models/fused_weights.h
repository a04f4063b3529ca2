#pragma once

#include "program/builder.h"

namespace reprise {

// One of the projections that a checkpoint stores as a single matrix: `count` outputs from `first` on. Projecting the
// parts one after another costs what the whole does, and needs no op to split the result.
inline LinearWeights sliceOutputs(const LinearWeights& whole, int first, int count) {
  LinearWeights part{whole.matrix.sliceRows(first, count), {}, whole.role};
  if (!whole.bias.empty()) part.bias.assign(whole.bias.begin() + first, whole.bias.begin() + first + count);
  return part;
}

}  // namespace reprise
