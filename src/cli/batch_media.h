#pragma once

#include <filesystem>

#include "cli/batch_input.h"
#include "reprise/config.h"

namespace reprise::cli {

// A file that a batch names is looked for in the working folder, and then beside the batch.
std::string findNamedFile(const std::filesystem::path& batch, const std::string& path);

bool hasMedia(const BatchEntry& entry);

// Adds the content of each request's files, and the settings that read them, to its fingerprint.
void fingerprintMedia(const RuntimeConfig& config, BatchInput& input);

}  // namespace reprise::cli
