#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/config.h"
#include "models/gguf_keys.h"

namespace reprise {

class GgufMetadata;

inline constexpr std::string_view kRopeDivisorsTensor = "rope_freqs.weight";
inline constexpr std::string_view kRmsEpsilonKey = "attention.layer_norm_rms_epsilon";
inline constexpr std::string_view kLayerNormEpsilonKey = "attention.layer_norm_epsilon";

Config readGgufConfig(const Checkpoint& checkpoint);

// For a family that reads its own keys: the sizes, the RMS epsilon, the tying and plain layers. Of a size that is
// given by layer it takes the largest, and one that is absent is 0.
Config readGgufSizes(const GgufKeys& keys, std::string_view epsilonKey = kRmsEpsilonKey);
ExpertsConfig readGgufExperts(const GgufKeys& keys, bool renormalize = true);
// The usual rope keys and kRopeDivisorsTensor, for a rope that turns `channels` of each head.
RopeSettings readGgufRope(const GgufKeys& keys, int channels, int context);

// Sets the keys that readGgufConfig reads, and gives the contents of kRopeDivisorsTensor, which is mostly not needed.
// Refuses a setting that llama.cpp would not follow.
std::vector<float> writeGgufConfig(const Config& config, GgufMetadata& metadata);

// For a family that writes its own keys: a key under its architecture, and the refusal of a setting.
std::string ggufKey(const Family& family, std::string_view key);
void requireCarried(bool carried, const Family& family, std::string_view setting, std::string_view otherFix = "");

}  // namespace reprise
