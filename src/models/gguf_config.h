#pragma once

#include <string_view>
#include <vector>

#include "models/config.h"

namespace reprise {

class GgufMetadata;

inline constexpr std::string_view kRopeDivisorsTensor = "rope_freqs.weight";

Config readGgufConfig(const Checkpoint& checkpoint);

// Sets the keys that readGgufConfig reads, and gives the contents of kRopeDivisorsTensor, which is mostly not needed.
// Refuses a setting that llama.cpp would not follow.
std::vector<float> writeGgufConfig(const Config& config, GgufMetadata& metadata);

}  // namespace reprise
