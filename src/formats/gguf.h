#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "formats/gguf_metadata.h"
#include "formats/tensor.h"

namespace reprise {

struct GgufFile {
  GgufMetadata metadata;
  TensorMap tensors;
};

// Maps a GGUF of version 2 or 3. Any part of a split model ("name-00001-of-00003.gguf") opens all of it.
GgufFile readGguf(const std::filesystem::path& path);

// The name of one part of a split model, as "<stem>-00002-of-00003<extension>". Safetensors shards are named alike.
struct SplitName {
  std::string stem;
  int count = 0;
  std::string extension;

  static std::optional<SplitName> parse(const std::filesystem::path& path);
  std::string part(int number) const;  // from 1
};

}  // namespace reprise
