#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/arrangement.h"
#include "formats/tensor.h"

namespace reprise {

// A grid of unsigned fields of up to 8 bits. They are packed along one axis, the lowest bits first, into the words of
// a line.
struct PackedFields {
  const std::byte* data = nullptr;
  int bits = 8;
  bool alongRows = false;  // else a row is a line
  int wordBytes = 1;       // 1 or 4
  int64_t wordStride = 1;  // bytes
  int64_t lineStride = 0;
  bool evensFirst = false;  // AWQ's order within a word
  bool twosComplement = false;

  int middle() const { return 1 << (bits - 1); }
  // Signed fields come with `middle` added.
  int at(int64_t row, int64_t col) const;
};

struct ScaleGrid {
  const std::byte* data = nullptr;
  std::optional<DType> type;  // FP8 without one
  int64_t rowStride = 0;      // elements
  int64_t colStride = 0;

  float at(int64_t row, int64_t col) const;
};

// A matrix as AWQ, GPTQ, compressed-tensors or ModelOpt store it, read as if it had one of our types. With b the block
// of a weight's row and g the group of its column, the weight is
//   (value(code) - zero[b, g]) * scale[b, g] * factor * columnScale[column]
struct PackedTensor {
  enum class Coding { kInteger, kFp8, kFp4 };

  int64_t rows = 0;
  int64_t cols = 0;
  Coding coding = Coding::kInteger;
  PackedFields codes;
  std::optional<PackedFields> zeros;  // without them, the middle code is zero
  bool zerosAreOneLess = false;
  ScaleGrid scales;
  int64_t groups = 1;
  int64_t blockRows = 1;
  int64_t groupSize = 1;
  const std::byte* groupIndex = nullptr;  // an int32 for each column, in place of groupSize
  float factor = 1;
  std::optional<ScaleGrid> columnScales;

  std::vector<std::shared_ptr<const MappedFile>> files;  // of all those parts, the codes' first
  std::string recipe;                                    // differs wherever the same files would give other weights

  // Set by `tensorOf`. A quantised type holds the checkpoint's own integers.
  DType type = DType::kF16;
  std::string format;  // for people: "GPTQ INT4 with act-order"
  // Where only a product can use those integers, this tensor is F16, and that one holds them.
  std::shared_ptr<const PackedTensor> forProducts;
  // Only in that one, and null where it needs none. It reads its columns in this order, and without columnScales.
  std::shared_ptr<const Arrangement> arrangement;

  int64_t groupOf(int64_t col) const;
  // The bytes at `offset` of a tensor of `type`: whole blocks of one row. It allocates nothing, and suits any thread.
  void read(size_t offset, std::span<std::byte> out) const;
};

// Chooses the type, and gives a tensor that a Matrix reads through `packed`. Its own bytes are the codes'.
Tensor tensorOf(PackedTensor packed, std::string_view maker, std::string name, std::span<const std::byte> codes);

}  // namespace reprise
