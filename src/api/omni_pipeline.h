#pragma once

#include <filesystem>
#include <optional>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// The thinker, the talker and the vocoder of a Qwen3-Omni that can speak. Nothing for any other folder.
std::optional<PipelineConfig> omniPipeline(const std::filesystem::path& folder);

}  // namespace reprise::pipeline
