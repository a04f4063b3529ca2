#include "formats/matrix.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "formats/codec.h"
#include "formats/packed_tensor.h"

namespace reprise {
namespace {

void decodePacked(const PackedTensor& packed, size_t offset, std::span<float> values) {
  constexpr size_t kRun = 256;
  std::array<std::byte, storedBytes(DType::kF16, kRun)> bytes;
  for (size_t first = 0; first < values.size(); first += kRun) {
    const std::span<float> run = values.subspan(first, std::min(kRun, values.size() - first));
    packed.read(offset + storedBytes(packed.type, static_cast<int64_t>(first)),
                std::span(bytes).first(storedBytes(packed.type, std::ssize(run))));
    decodeRow(packed.type, bytes.data(), run);
  }
}

}  // namespace

Matrix::Matrix(Tensor tensor)
    : tensor_(std::move(tensor)), rows_(1), cols_(tensor_.shape.empty() ? 1 : tensor_.shape.back()) {
  for (size_t axis = 0; axis + 1 < tensor_.shape.size(); ++axis) rows_ *= tensor_.shape[axis];
  rowStride_ = storedBytes(type(), cols_);
  if (tensor_.packing != nullptr) recipe_ = tensor_.packing->recipe;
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
  if (make_ != nullptr) {
    const auto cut = [whole = *this, first](int64_t row, std::span<float> values) {
      std::vector<float> all(whole.cols());
      whole.readRow(row, all);
      std::copy_n(all.begin() + first, values.size(), values.begin());
    };
    return derived(rows_, count, type(), fmt::format("from column {}", first), cut);
  }
  Matrix view = *this;
  view.offset_ += colStride_ == 0 ? storedBytes(type(), first) : static_cast<size_t>(first) * colStride_;
  view.cols_ = count;
  return view;
}

Matrix Matrix::transposed() const {
  if (infoOf(type()).quantized() || headDim_ != 1 || make_ != nullptr || tensor_.packing != nullptr) {
    fail(ErrorKind::kInternal, "cannot transpose {}.", tensor_.name);
  }
  Matrix view = *this;
  std::swap(view.rows_, view.cols_);
  view.rowStride_ = colStride_ == 0 ? storedBytes(type(), 1) : colStride_;
  view.colStride_ = rowStride_;
  return view;
}

Matrix Matrix::withPairsSeparated(int64_t headDim) const { return regrouped(headDim, 2); }

Matrix Matrix::withPairsAdjacent(int64_t headDim) const { return regrouped(headDim, headDim / 2); }

Matrix Matrix::derived(int64_t rows, int64_t cols, DType type, std::string_view recipe, RowMaker make) const {
  Matrix view({tensor_.name, type, {rows, cols}, tensor_.bytes, tensor_.file});
  view.rowStride_ = 1;
  view.make_ = std::make_shared<const RowMaker>(std::move(make));
  view.recipe_ = fmt::format(" made of ({}) {}", describeView(), recipe);
  return view;
}

Matrix Matrix::forProducts() const {
  const PackedTensor* packed = tensor_.packing.get();
  if (packed == nullptr || packed->forProducts == nullptr || cols_ != packed->cols) return *this;
  Matrix view = *this;
  view.tensor_.packing = packed->forProducts;
  view.tensor_.type = packed->forProducts->type;
  view.rowStride_ = storedBytes(view.type(), cols_);
  view.offset_ = offset_ / rowStride_ * view.rowStride_;
  return view;
}

std::shared_ptr<const Arrangement> Matrix::arrangement() const {
  return tensor_.packing == nullptr ? nullptr : tensor_.packing->arrangement;
}

Matrix Matrix::forInputOf(const Matrix& weight) const {
  const std::shared_ptr<const Arrangement> order = weight.arrangement();
  if (order == nullptr) return *this;
  if (cols_ != weight.tensor_.packing->cols) {
    fail(ErrorKind::kInternal, "{} cannot take the input of {}.", tensor_.name, weight.tensor_.name);
  }
  const auto arrange = [plain = *this, order](int64_t row, std::span<float> values) {
    std::vector<float> all(plain.cols());
    plain.readRow(row, all);
    for (int64_t col = 0; col < std::ssize(values); ++col)
      values[col] = all[order->sourceOf(col)] / order->scaleOf(col);
  };
  return derived(rows_, cols_, DType::kF32, "for the input of " + weight.tensor_.name, arrange);
}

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
  return fmt::format("{} {} {}x{} at {} by {},{} heads {}/{}{}", tensor_.name, infoOf(type()).name, rows_, cols_,
                     offset_, rowStride_, colStride_, headDim_, groups_, recipe_);
}

size_t Matrix::rowOffset(int64_t row) const {
  const int64_t inHead = row % headDim_;
  const int64_t perGroup = headDim_ / groups_;
  const int64_t stored = row - inHead + inHead % perGroup * groups_ + inHead / perGroup;
  return offset_ + static_cast<size_t>(stored) * rowStride_;
}

void Matrix::readRow(int64_t row, std::span<float> values) const {
  if (make_ != nullptr) return (*make_)(static_cast<int64_t>(rowOffset(row)), values);
  if (tensor_.packing != nullptr) return decodePacked(*tensor_.packing, rowOffset(row), values);
  const std::byte* start = tensor_.bytes.data() + rowOffset(row);
  if (colStride_ == 0) return decodeRow(type(), start, values);
  for (size_t col = 0; col < values.size(); ++col) decodeRow(type(), start + col * colStride_, values.subspan(col, 1));
}

std::vector<float> Matrix::readAll() const {
  std::vector<float> values(rows_ * cols_);
  for (int64_t row = 0; row < rows_; ++row) readRow(row, std::span(values).subspan(row * cols_, cols_));
  return values;
}

const std::byte* Matrix::rowAs(DType type, int64_t row, RowScratch& scratch) const {
  const PackedTensor* packed = tensor_.packing.get();
  if (type == this->type() && rowsAreContiguous() && packed == nullptr) return tensor_.bytes.data() + rowOffset(row);
  scratch.bytes.resize(storedBytes(type, cols_));
  if (type == this->type() && packed != nullptr) {
    packed->read(rowOffset(row), scratch.bytes);
    return scratch.bytes.data();
  }
  scratch.values.resize(cols_);
  readRow(row, scratch.values);
  encodeRow(type, scratch.values, scratch.bytes.data());
  return scratch.bytes.data();
}

}  // namespace reprise
