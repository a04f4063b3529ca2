#pragma once

#include <filesystem>
#include <string>

#include "models/model.h"

namespace reprise {

struct AddedAdapter {
  AdapterId id{};
  std::string digest;  // of its content and scale, but not of its name or place
};

// Adds a LoRA adapter to a model that was built from `checkpoint`. `path` is a folder that PEFT saved or that TensorRT
// Edge-LLM exported, or the weights file in one. Unless all of the adapter applies, it throws and changes nothing.
AddedAdapter addAdapter(Model& model, const Checkpoint& checkpoint, const std::filesystem::path& path);

}  // namespace reprise
