#pragma once

#include <array>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// What a pipeline's file is called where only its folder is named.
inline constexpr const char* kPipelineFileName = "multistage_config.json";

// In the order of each enum's values.
inline constexpr std::array kFinishReasonNames = {"completed", "cancelled", "failed"};
inline constexpr std::array kOnMissingNames = {"fail", "skip", "prune"};
inline constexpr std::array kPortKindNames = {"text", "embeds", "hidden", "codec", "audio", "image", "request"};
inline constexpr std::array kStageKindNames = {"host", "engine", "autoregressive", "iterative"};
inline constexpr std::array kStageStatusNames = {"more", "done", "blocked", "failed"};
inline constexpr std::array kTransportNames = {"device_tensor", "host_value", "chunk_stream"};

}  // namespace reprise::pipeline
