#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "formats/dtype.h"
#include "formats/gguf_metadata.h"

namespace reprise {

struct GgufTensorInfo {
  std::string name;
  DType type = DType::kF32;
  std::vector<int64_t> shape;  // outermost first
};

// Streams a GGUF of version 3, so that a model need not fit in memory. The file appears only on commit.
class GgufWriter {
 public:
  // The keys that describe another file's layout (general.alignment, split.*) are left out.
  GgufWriter(const std::filesystem::path& path, const GgufMetadata& metadata, std::span<const GgufTensorInfo> tensors);

  // Takes the tensors' bytes in the order declared, in pieces of any size, such as a row. Padding is added here.
  void write(std::span<const std::byte> bytes);

  // Returns the size of the file.
  uint64_t commit();

 private:
  void append(std::span<const std::byte> bytes);
  void pad();
  void flush();

  AtomicFile file_;
  std::string pending_;
  uint64_t fileBytes_ = 0;
  std::vector<size_t> bytesLeft_;  // of each unfinished tensor, the current one last
};

}  // namespace reprise
