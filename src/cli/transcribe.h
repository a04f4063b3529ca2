#pragma once

#include <filesystem>
#include <memory>

#include "cli/commands.h"

namespace reprise {
class AudioReader;
}

// What the commands do with a Whisper model. `model` is its folder, once located.
namespace reprise::cli {

// Loads it, or refuses where it does not fit `config.memoryBytes`.
std::shared_ptr<AudioReader> loadWhisper(const std::filesystem::path& model, const RuntimeConfig& config);

// For `run` and `info`.
void transcribeFiles(const std::filesystem::path& model, const Options& options);
void describeWhisper(const std::filesystem::path& model, const Options& options);

}  // namespace reprise::cli
