#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/commands.h"
#include "pipeline/memory.h"

namespace reprise::cli {

// What `info` says of a multi-stage model.
struct PipelineInfo {
  std::string family;
  pipeline::MemoryReport memory;

  // Nothing for any other model.
  static std::optional<PipelineInfo> of(const std::filesystem::path& path, const Options& options);

  std::string describeMemory() const;
  Json memoryToJson() const;
  // Prints all, and then throws where it does not fit.
  void describeAlone(const std::filesystem::path& path, const Options& options) const;
};

}  // namespace reprise::cli
