#include "formats/matrix.h"

#include <utility>

#include "base/error.h"
#include "formats/codec.h"

namespace reprise {

Matrix::Matrix(Tensor tensor)
    : tensor_(std::move(tensor)), rows_(1), cols_(tensor_.shape.empty() ? 1 : tensor_.shape.back()) {
  for (size_t axis = 0; axis + 1 < tensor_.shape.size(); ++axis) rows_ *= tensor_.shape[axis];
  rowStride_ = storedBytes(type(), cols_);
}

Matrix Matrix::sliceRows(int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || first + count > rows_ || first % headDim_ != 0 || count % headDim_ != 0) {
    fail(ErrorKind::kInternal, "cannot take {} rows at {} from {}.", count, first, tensor_.name);
  }
  Matrix view = *this;
  view.offset_ += static_cast<size_t>(first) * rowStride_;
  view.rows_ = count;
  return view;
}

Matrix Matrix::sliceColumns(int64_t first, int64_t count) const {
  const int block = infoOf(type()).blockSize;
  if (first < 0 || count < 0 || first + count > cols_ || first % block != 0 || count % block != 0) {
    fail(ErrorKind::kInternal, "cannot take {} columns at {} from {}.", count, first, tensor_.name);
  }
  Matrix view = *this;
  view.offset_ += colStride_ == 0 ? storedBytes(type(), first) : static_cast<size_t>(first) * colStride_;
  view.cols_ = count;
  return view;
}

Matrix Matrix::transposed() const {
  if (infoOf(type()).quantized() || headDim_ != 1) fail(ErrorKind::kInternal, "cannot transpose {}.", tensor_.name);
  Matrix view = *this;
  std::swap(view.rows_, view.cols_);
  view.rowStride_ = colStride_ == 0 ? storedBytes(type(), 1) : colStride_;
  view.colStride_ = rowStride_;
  return view;
}

Matrix Matrix::withPairsSeparated(int64_t headDim) const { return regrouped(headDim, 2); }

Matrix Matrix::withPairsAdjacent(int64_t headDim) const { return regrouped(headDim, headDim / 2); }

Matrix Matrix::regrouped(int64_t headDim, int64_t groups) const {
  const bool undoes = headDim_ == headDim && groups_ * groups == headDim;
  if (headDim < 2 || headDim % 2 != 0 || rows_ % headDim != 0 || (headDim_ != 1 && !undoes)) {
    fail(ErrorKind::kInternal, "cannot regroup the rows of {} in heads of {}.", tensor_.name, headDim);
  }
  Matrix view = *this;
  view.headDim_ = undoes ? 1 : headDim;
  view.groups_ = undoes ? 1 : groups;
  return view;
}

std::string Matrix::describeView() const {
  return fmt::format("{} {} {}x{} at {} by {},{} heads {}/{}", tensor_.name, infoOf(type()).name, rows_, cols_, offset_,
                     rowStride_, colStride_, headDim_, groups_);
}

const std::byte* Matrix::rowStart(int64_t row) const {
  const int64_t inHead = row % headDim_;
  const int64_t perGroup = headDim_ / groups_;
  const int64_t stored = row - inHead + inHead % perGroup * groups_ + inHead / perGroup;
  return tensor_.bytes.data() + offset_ + static_cast<size_t>(stored) * rowStride_;
}

void Matrix::readRow(int64_t row, std::span<float> values) const {
  const std::byte* start = rowStart(row);
  if (colStride_ == 0) return decodeRow(type(), start, values);
  for (size_t col = 0; col < values.size(); ++col) decodeRow(type(), start + col * colStride_, values.subspan(col, 1));
}

std::vector<float> Matrix::readAll() const {
  std::vector<float> values(rows_ * cols_);
  for (int64_t row = 0; row < rows_; ++row) readRow(row, std::span(values).subspan(row * cols_, cols_));
  return values;
}

const std::byte* Matrix::rowAs(DType type, int64_t row, RowScratch& scratch) const {
  if (type == this->type() && colStride_ == 0) return rowStart(row);
  scratch.values.resize(cols_);
  scratch.bytes.resize(storedBytes(type, cols_));
  readRow(row, scratch.values);
  encodeRow(type, scratch.values, scratch.bytes.data());
  return scratch.bytes.data();
}

}  // namespace reprise
