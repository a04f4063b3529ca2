#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace reprise {

struct DownloadProgress {
  std::string_view file;   // the one being fetched
  uint64_t doneBytes = 0;  // both counts cover every file that the model lacked, and are 0 until those are known
  uint64_t totalBytes = 0;
};

// Called on the caller's thread, at least once a second while anything is awaited. Returning false stops the download
// with an Error of kind kIo. What has arrived is kept for the next try.
using DownloadCallback = std::function<bool(const DownloadProgress&)>;

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  double stallSeconds = 30;      // how long a connection may stay silent
  double firstRetrySeconds = 1;  // each further wait is twice as long

  // Reads the variables, and the stored token, that huggingface_hub reads.
  static HubSettings fromEnvironment();
};

// Gives the local folder or file of a model. `name` is a path, or a hub name: [owner/]model[:QUANT][@revision].
// A model that is complete in the hub's cache costs no network call and no write. Otherwise it is downloaded there.
// A split GGUF is named by its first part, and a GGUF comes with its mmproj.
std::filesystem::path resolveModel(std::string_view name, const DownloadCallback& progress = {},
                                   const HubSettings& settings = HubSettings::fromEnvironment());

// Like resolveModel, for a model's encoders alone: of GGUF files it takes the mmproj, and :QUANT chooses among those.
std::filesystem::path resolveProjector(std::string_view name, const DownloadCallback& progress = {},
                                       const HubSettings& settings = HubSettings::fromEnvironment());

// Like resolveModel, but asks the hub for the current revision even where the cache holds one.
std::filesystem::path pullModel(std::string_view name, const DownloadCallback& progress = {},
                                const HubSettings& settings = HubSettings::fromEnvironment());

// The files of these names, wherever they stand in a folder or a hub repository that holds many models, such as voices.
// Only they are downloaded.
std::vector<std::filesystem::path> resolveFiles(std::string_view collection, const std::vector<std::string>& names,
                                                const DownloadCallback& progress = {},
                                                const HubSettings& settings = HubSettings::fromEnvironment());

}  // namespace reprise
