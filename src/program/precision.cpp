#include "program/precision.h"

#include <vector>

namespace reprise {
namespace {

double bitsPerWeight(DType type) { return 8.0 * infoOf(type).blockBytes / infoOf(type).blockSize; }

std::vector<DType> preferredTypes(WeightRole role, Precision precision) {
  if (precision == Precision::kStored || role == WeightRole::kExact) return {};
  if (precision == Precision::kQ8) return {DType::kQ80};
  if (role == WeightRole::kVocabulary) return {DType::kQ6K, DType::kQ80};
  return {DType::kQ40};
}

}  // namespace

DType chooseType(const Matrix& matrix, WeightRole role, Precision precision) {
  for (const DType type : preferredTypes(role, precision)) {
    if (matrix.cols() % infoOf(type).blockSize != 0) continue;
    // Half a bit is not worth a second rounding.
    if (type == DType::kQ80 && matrix.type() == DType::kQ8Z) break;
    return bitsPerWeight(type) < bitsPerWeight(matrix.type()) ? type : matrix.type();
  }
  return matrix.type();
}

}  // namespace reprise
