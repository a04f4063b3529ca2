#pragma once

#include <filesystem>
#include <string>

#include "formats/hub.h"
#include "reprise/pipeline.h"

// `folder` is PipelineConfig::folder.
namespace reprise::pipeline {

// Refuses a path that leaves the folder and a malformed hub name. The files need not be there yet.
void checkArtifact(const std::string& artifact, const std::filesystem::path& folder);

// Downloads what is missing. Empty for a stage with no artifact.
std::filesystem::path resolveArtifact(const StageConfig& stage, const std::filesystem::path& folder,
                                      const Runner& runner, const DownloadWatcher& watcher);

DownloadCallback downloadCallback(const DownloadWatcher& watcher);

}  // namespace reprise::pipeline
