#include <nlohmann/json.hpp>
#include <system_error>
#include <vector>

#include "api/omni_pipeline.h"
#include "formats/json.h"
#include "pipeline/runners/video/stages.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

std::optional<PipelineConfig> knownPipeline(const std::filesystem::path& folder, const std::string& params) {
  // Each gives nothing for a folder that is not its model's.
  using Describe = std::optional<PipelineConfig> (*)(const std::filesystem::path& folder, const Json& params);
  const std::vector<Describe> models = {omniPipeline, videoPipeline};
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) return std::nullopt;
  const Json fields = parseJson(params, "params");
  for (const Describe describe : models) {
    if (std::optional<PipelineConfig> config = describe(folder, fields)) return config;
  }
  return std::nullopt;
}

}  // namespace reprise::pipeline
