#pragma once

#include "formats/matrix.h"

namespace reprise {

enum class Precision { kStored, kQ8, kQ4 };

enum class WeightRole {
  kMatrix,
  kVocabulary,  // token embeddings and the output projection, which lose too much at 4 bits
  kExact,       // small and sensitive, such as a router: never narrowed
};

// The type that a matrix takes at this precision. It is never widened, and keeps its stored type where its rows do not
// divide into blocks.
DType chooseType(const Matrix& matrix, WeightRole role, Precision precision);

}  // namespace reprise
