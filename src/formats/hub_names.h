#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// What a hub name means, and which of a repository's files it stands for. Nothing here touches a disk or a network.
namespace reprise {

struct HubName {
  std::string repo;  // "owner/model"
  std::string quant;
  std::string revision = "main";
  bool encoders = false;  // those are wanted, so of GGUF files only the mmproj counts
};

// Nothing where the text can only be a path.
std::optional<HubName> parseHubName(std::string_view text);

// Whether a name that came from outside stays below the folder that it is joined to.
bool isSafeRelativePath(std::string_view path);

bool isCommitHash(std::string_view text);
bool isBlobHash(std::string_view text);

inline constexpr const char* kShardIndex = "model.safetensors.index.json";

struct Selection {
  std::vector<std::string> files;  // small ones first; the shards that kShardIndex names are not among them
  std::string gguf;                // the file to open, or empty for the whole folder
};

// Whether only images need the file, so that a model runs text without it.
bool isOnlyForImages(std::string_view file);

// Picks what the engine reads. Throws, saying what the repository has instead, where that is not to be had.
Selection selectFiles(const HubName& name, const std::set<std::string>& files);

}  // namespace reprise
