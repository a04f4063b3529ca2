#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// The stages of MiniMax-H3, sized for `params`. It reads no file, so `model` may be a hub name that is not yet here.
PipelineConfig videoStages(const std::string& model, const Json& params);

// Those of a folder, and nothing for another model's.
std::optional<PipelineConfig> videoPipeline(const std::filesystem::path& folder, const Json& params);

}  // namespace reprise::pipeline
