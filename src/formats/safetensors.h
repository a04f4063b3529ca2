#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "formats/tensor.h"

namespace reprise {

struct Safetensors {
  TensorMap tensors;
  // The names and types of tensors that are not F32, F16 or BF16. Most are masks and counters that no model reads.
  std::map<std::string, std::string, std::less<>> unreadable;
  IntegerLists integerLists;  // those of them that have one axis, of I32 or I64
  TensorMap others;           // their shapes and bytes. Their `type` means nothing
};

Safetensors readSafetensors(const std::filesystem::path& path);

// Reads the shards that a model.safetensors.index.json names. They must lie in its folder, but may be symbolic links.
Safetensors readSafetensorsIndex(const std::filesystem::path& path);

}  // namespace reprise
