#include "cli/pipeline.h"

#include <optional>
#include <system_error>

#include "pipeline/names.h"

namespace reprise::cli {

namespace fs = std::filesystem;

bool namesPipeline(const std::string& name) {
  std::error_code ignored;
  if (fs::is_directory(name, ignored)) return fs::exists(fs::path(name) / pipeline::kPipelineFileName, ignored);
  return name.ends_with(".json");
}

pipeline::PipelineConfig readPipeline(const fs::path& path, const std::string& params) {
  std::optional<pipeline::PipelineConfig> known;
  if (!namesPipeline(path)) known = pipeline::knownPipeline(path, params);
  return known ? *known : pipeline::readPipelineFile(path);
}

}  // namespace reprise::cli
