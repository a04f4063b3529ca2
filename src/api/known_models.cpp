#include "api/known_models.h"

#include <nlohmann/json.hpp>
#include <system_error>

#include "api/omni_pipeline.h"
#include "api/video_pipeline.h"
#include "formats/json.h"
#include "pipeline/names.h"

namespace reprise::pipeline {

std::optional<PipelineConfig> knownPipeline(const std::filesystem::path& folder, const std::string& params) {
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) return std::nullopt;
  const Json fields = parseJson(params, "params");
  if (std::optional<PipelineConfig> omni = omniPipeline(folder)) return omni;
  return videoPipeline(folder, fields);
}

bool namesPipeline(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return std::filesystem::exists(path / kPipelineFileName, ignored);
  return path.native().ends_with(".json");
}

PipelineConfig readPipeline(const std::filesystem::path& path, const std::string& params) {
  const std::optional<PipelineConfig> known = namesPipeline(path) ? std::nullopt : knownPipeline(path, params);
  return known ? *known : readPipelineFile(path);
}

}  // namespace reprise::pipeline
