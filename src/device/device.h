#pragma once

#include <memory>
#include <string_view>

#include "program/backend.h"
#include "reprise/config.h"

// The one place that chooses where a model runs. Of a config, it reads threads, device, tensorParallel and graphs.
namespace reprise {

inline constexpr int kMaxRanks = 16;

// kCpu or kCuda. For kAuto, that is the GPU if there is one and it agrees with the CPU on a tiny model; one that does
// not gets a warning. For kCuda, it throws the reason why there is none.
Device chooseDevice(const RuntimeConfig& config);

// With several ranks, it splits the Programs that it can, and runs the others whole on the first. Without
// `cachesWeights`, the CPU keeps no repacked weights on disk.
std::unique_ptr<Backend> makeBackend(const RuntimeConfig& config, bool cachesWeights = true);

// Throws where `config` asks for several ranks, and a model of this family cannot be split.
void requireSplittable(const Program& program, std::string_view family, const RuntimeConfig& config);

}  // namespace reprise
