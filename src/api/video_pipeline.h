#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// The stages of MiniMax-H3, sized for `params`. Nothing for another model's folder.
std::optional<PipelineConfig> videoPipeline(const std::filesystem::path& folder, const Json& params);

// Throws what that would for this JSON object, but needs no file.
void checkVideoParams(const std::string& params);

}  // namespace reprise::pipeline
