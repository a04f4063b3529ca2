#pragma once

#include <filesystem>
#include <string>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// A JSON file, or a folder with a multistage_config.json.
bool namesPipeline(const std::filesystem::path& path);

// That, or the folder of a known multi-stage model. `params` is as for knownPipeline.
PipelineConfig readPipeline(const std::filesystem::path& path, const std::string& params = "{}");

}  // namespace reprise::pipeline
