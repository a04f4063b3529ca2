#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/hub.h"
#include "pipeline/graph.h"
#include "reprise/pipeline.h"

// `folder` is PipelineConfig::folder.
namespace reprise::pipeline {

// Refuses a path that leaves the folder and a malformed hub name. The files need not be there yet.
void checkArtifact(const std::string& artifact, const std::filesystem::path& folder);

// Downloads what is missing. Empty for a stage with no artifact.
std::filesystem::path resolveArtifact(const StageConfig& stage, const std::filesystem::path& folder,
                                      const Runner& runner, const DownloadWatcher& watcher);
// The same for each stage.
std::vector<std::filesystem::path> resolveArtifacts(const Graph& graph, const std::filesystem::path& folder,
                                                    const Runners& runners, const DownloadWatcher& watcher);

// What a stage is made from. `config` is its own, parsed, and is borrowed.
StageInitContext initContext(const StageConfig& stage, const Json& config, const std::filesystem::path& artifact,
                             SharedResources& shared);

DownloadCallback downloadCallback(const DownloadWatcher& watcher);

}  // namespace reprise::pipeline
