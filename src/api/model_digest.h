#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "program/backend.h"
#include "reprise/config.h"

namespace reprise {

struct Checkpoint;

// All that a model's files say about the state that it computes, and nothing of where they lie.
class ModelContent {
 public:
  // Reads no weights.
  explicit ModelContent(const Checkpoint& checkpoint);

  // A SHA-256 digest, in hexadecimal. Hashing a model takes seconds, so each file's digest is remembered in
  // `memoFolder` until the file changes. An empty path, or one that cannot be written, remembers nothing.
  std::string digest(const std::filesystem::path& memoFolder, const LoadProgress& progress = {}) const;

 private:
  std::string settings_;
  std::vector<std::shared_ptr<const MappedFile>> files_;
};

// What a program's weights add to the key of its state: their types and, with a disk tier, their content.
std::string weightsKey(const Program& program, const ModelContent& content, const RuntimeConfig& config,
                       const LoadProgress& progress);

}  // namespace reprise
