#pragma once

#include <filesystem>
#include <vector>

#include "formats/checkpoint.h"
#include "models/family.h"
#include "models/sound/audio_decoder.h"
#include "models/sound/code2wav.h"

namespace reprise {

// A block that blocks_sound.py has saved: Code2Wav's where it has a rate, and else the audio decoder's.
inline Program soundBlock(const std::filesystem::path& folder, Precision precision) {
  const Checkpoint checkpoint = openCheckpoint(folder);
  const Settings sizes(checkpoint.config.get(), "config.json");
  const Family family{"a vocoder's block"};
  const Config config{.family = &family};
  std::vector<UsedTensor> used;
  const Weights block = Weights(checkpoint, config, used)["block"];
  Builder b(precision);
  const int channels = sizes.size("channels", kMaxCount).value();
  const Signal x{b.input(channels * sizes.size("frames", kMaxCount).value()), channels};
  const std::optional<int> rate = sizes.size("rate", kMaxCount);
  return finishSignal(rate ? code2WavBlock(x, block, *rate) : ampBlock(x, block, 7, {1, 3, 5})).program;
}

}  // namespace reprise
