#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/gguf_metadata.h"
#include "formats/json.h"
#include "formats/tensor.h"

namespace reprise {

// A model's files, opened. It has either `gguf` or `config`.
struct Checkpoint {
  std::filesystem::path path;    // the .gguf file, or else the folder
  std::filesystem::path folder;  // where tokenizer.json and the like lie
  TensorMap tensors;
  std::optional<GgufMetadata> gguf;
  std::shared_ptr<const Json> config;                          // config.json, an object; null for a GGUF
  std::shared_ptr<const Json> generationConfig;                // generation_config.json, an object; may be null
  std::map<std::string, std::string, std::less<>> unreadable;  // as in Safetensors
  IntegerLists integerLists;                                   // likewise

  // Throws an error that tells a missing tensor from one of an unreadable type.
  const Tensor& tensor(std::string_view name) const;
};

// Where it is set, it hears of each tensor that this thread asks for, which shows what a model leaves unread.
inline thread_local void (*onTensorRead)(const Checkpoint& checkpoint, std::string_view name) = nullptr;

// Opens a Hugging Face folder, a .safetensors file in one, a GGUF, or a folder that holds one GGUF model.
Checkpoint openCheckpoint(const std::filesystem::path& path);

// The same for a model's encoders: where a folder holds no safetensors, its mmproj is meant.
Checkpoint openEncoderFiles(const std::filesystem::path& path);

// The mmproj that lies with a GGUF model. Empty where there is none, and for safetensors, which hold their own
// encoders.
std::filesystem::path findProjector(const Checkpoint& model);

// Whether the name is one that PyTorch's pickled weights go by.
bool hasPickleName(const std::filesystem::path& path);

}  // namespace reprise
