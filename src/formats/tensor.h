#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "formats/dtype.h"

namespace reprise {

struct PackedTensor;

// A stored tensor, viewed in place. The readers have checked that `bytes` fits the shape and type.
struct Tensor {
  std::string name;
  DType type = DType::kF32;
  std::vector<int64_t> shape;  // outermost first, as in PyTorch, for GGUF too
  std::span<const std::byte> bytes;
  std::shared_ptr<const MappedFile> file;       // null where the caller owns the bytes
  std::shared_ptr<const PackedTensor> packing;  // how to read `bytes` where another tool has quantised them, else null
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// A stored list of signed integers, viewed in place.
struct IntegerList {
  size_t width = 0;  // 4 or 8 bytes
  std::span<const std::byte> bytes;
  std::shared_ptr<const MappedFile> file;

  size_t size() const { return bytes.size() / width; }
  int64_t operator[](size_t index) const;
};

using IntegerLists = std::map<std::string, IntegerList, std::less<>>;

}  // namespace reprise
