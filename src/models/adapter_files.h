#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "program/program.h"

namespace reprise {

// An adapter's files, by the names that its modules have in transformers, such as "model.layers.0.mlp.up_proj".
struct StoredAdapter {
  std::filesystem::path file;
  std::map<std::string, LowRank> updates;
  // Whole matrices. PEFT saves the model's own beside an update to lm_head, in case its vocabulary was changed.
  std::map<std::string, Matrix> copies;
};

// Refuses every setting and tensor that plain LoRA on linear layers does not explain.
StoredAdapter readAdapter(const std::filesystem::path& path);

}  // namespace reprise
