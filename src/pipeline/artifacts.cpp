#include "pipeline/artifacts.h"

#include <nlohmann/json.hpp>
#include <system_error>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/hub_names.h"
#include "formats/json.h"

namespace reprise::pipeline {
namespace {

namespace fs = std::filesystem;

bool climbs(const fs::path& relative) { return !relative.empty() && *relative.begin() == ".."; }

// Links count: a folder that came from a stranger may hold one that points anywhere.
bool leaves(const fs::path& path, const fs::path& folder) {
  if (climbs(path.lexically_normal())) return true;
  std::error_code error;
  const fs::path base = fs::weakly_canonical(folder, error);
  const fs::path target = fs::weakly_canonical(base / path, error);
  return !error && climbs(target.lexically_relative(base));
}

}  // namespace

void checkArtifact(const std::string& artifact, const fs::path& folder) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::kInvalidInput, "artifact is \"{}\", which {}.", printable(artifact), why);
  };
  constexpr std::string_view kFix = "Give a path inside the pipeline's folder, or hf:owner/name";
  if (artifact.find('\0') != std::string::npos) refuse("holds a zero byte");
  if (artifact.starts_with(kHubPrefix)) {
    if (!parseHubName(artifact.substr(kHubPrefix.size()))) refuse("is no hub name. Write hf:owner/name");
  } else if (!folder.empty() && !artifact.empty()) {
    if (fs::path(artifact).is_absolute()) refuse(fmt::format("is absolute. {}", kFix));
    if (leaves(artifact, folder)) refuse(fmt::format("leaves the file's folder. {}", kFix));
  }
}

fs::path resolveArtifact(const StageConfig& stage, const fs::path& folder, const Runner& runner,
                         const DownloadWatcher& watcher) {
  if (stage.artifact.empty()) return {};
  std::error_code error;
  std::string name = stage.artifact;
  if (name.starts_with(kHubPrefix)) {
    name.erase(0, kHubPrefix.size());
  } else if (const fs::path path = folder / name; fs::exists(path, error)) {
    return path;
  } else if (!folder.empty()) {
    fail(ErrorKind::kNotFound,
         "artifact is \"{0}\", but {1} is not there. Put it there, or write hf:{0} for a hub name.", printable(name),
         printable(path.string()));
  }
  if (runner.fetch) return runner.fetch(name, parseJson(stage.config, "config"), watcher);
  return resolveModel(name, downloadCallback(watcher));
}

std::vector<fs::path> resolveArtifacts(const Graph& graph, const fs::path& folder, const Runners& runners,
                                       const DownloadWatcher& watcher) {
  std::vector<fs::path> artifacts;
  for (const Node& node : graph) {
    inStage(node.id, [&] { artifacts.push_back(resolveArtifact(node, folder, runners.at(node.runner), watcher)); });
  }
  return artifacts;
}

StageInitContext initContext(const StageConfig& stage, const Json& config, const fs::path& artifact,
                             SharedResources& shared) {
  const auto stream = shared.streams.find(stage.streamLane);
  return {.config = config,
          .artifactDir = artifact,
          .shared = &shared,
          .stream = stream != shared.streams.end() ? stream->second : nullptr,
          .maxBatch = stage.maxBatch,
          .maxSeq = stage.maxSeq};
}

DownloadCallback downloadCallback(const DownloadWatcher& watcher) {
  if (!watcher) return {};
  return [watcher](const DownloadProgress& now) { return watcher(now.file, now.doneBytes, now.totalBytes); };
}

}  // namespace reprise::pipeline
