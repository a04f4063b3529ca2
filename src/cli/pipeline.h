#pragma once

#include <filesystem>
#include <string>

#include "reprise/pipeline.h"

namespace reprise::cli {

// A JSON file, or a folder with a multistage_config.json.
bool namesPipeline(const std::string& name);
// That, or the folder of a known multi-stage model.
pipeline::PipelineConfig readPipeline(const std::filesystem::path& path, const std::string& params = "{}");

}  // namespace reprise::cli
