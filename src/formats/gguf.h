#pragma once

#include <filesystem>

#include "formats/gguf_metadata.h"
#include "formats/tensor.h"

namespace reprise {

struct GgufFile {
  GgufMetadata metadata;
  TensorMap tensors;
};

// Maps a GGUF of version 2 or 3. Any part of a split model ("name-00001-of-00003.gguf") opens all of it.
GgufFile readGguf(const std::filesystem::path& path);

}  // namespace reprise
