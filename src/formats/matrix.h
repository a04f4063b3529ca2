#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/arrangement.h"
#include "formats/tensor.h"

namespace reprise {

// A weight matrix, one row per output channel, as a view of a stored tensor. Checkpoints fuse, stack, transpose and
// reorder their matrices. A view undoes that without a copy, so that families and back ends see one layout.
class Matrix {
 public:
  Matrix() = default;
  // The innermost dimension gives the columns, and all others the rows.
  explicit Matrix(Tensor tensor);

  Matrix sliceRows(int64_t first, int64_t count) const;
  // Whole blocks only.
  Matrix sliceColumns(int64_t first, int64_t count) const;
  // For float types only.
  Matrix transposed() const;
  // GGUF stores each head's rotary pairs of Llama side by side. These go between that order and ours, in which a
  // pair's rows are half a head apart. Only whole heads can be sliced from the result.
  Matrix withPairsSeparated(int64_t headDim) const;
  Matrix withPairsAdjacent(int64_t headDim) const;
  // A matrix that is computed from this one's file, a row at a time when that is read, on any thread. `recipe` tells it
  // from all others that are. It counts as stored in `type`, and cannot be transposed.
  using RowMaker = std::function<void(int64_t row, std::span<float> values)>;
  Matrix derived(int64_t rows, int64_t cols, DType type, std::string_view recipe, RowMaker make) const;

  // Some quantised checkpoints' integers fit blocks only with the columns sorted or scaled, or in a type that no GGUF
  // has, so their matrices read as F16. This view has those integers, and gives the same products with an input that
  // has been through its `arrangement`. For any other matrix, it is that matrix.
  Matrix forProducts() const;
  // Of whole rows. Null where the input goes in as it is.
  std::shared_ptr<const Arrangement> arrangement() const;
  // What gives this matrix's products from an input that was arranged for `weight`.
  Matrix forInputOf(const Matrix& weight) const;

  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  DType type() const { return tensor_.type; }
  const Tensor& tensor() const { return tensor_; }
  bool rowsAreContiguous() const { return colStride_ == 0 && make_ == nullptr; }

  // Equal for two views only where they read the same elements in the same order.
  std::string describeView() const;

  void readRow(int64_t row, std::span<float> values) const;
  std::vector<float> readAll() const;

  // The row as `type` stores it: in place where it already is, else converted into the scratch vectors.
  struct RowScratch {
    std::vector<float> values;
    std::vector<std::byte> bytes;
  };
  const std::byte* rowAs(DType type, int64_t row, RowScratch& scratch) const;

 private:
  Matrix regrouped(int64_t headDim, int64_t groups) const;
  size_t rowOffset(int64_t row) const;

  Tensor tensor_;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  size_t offset_ = 0;
  size_t rowStride_ = 0;
  size_t colStride_ = 0;  // 0 where a row is contiguous
  // Each run of headDim_ rows reads its stored rows as a transposed grid of this many groups.
  int64_t headDim_ = 1;
  int64_t groups_ = 1;
  std::shared_ptr<const RowMaker> make_;  // with it, offsets count its rows
  std::string recipe_;
};

}  // namespace reprise
