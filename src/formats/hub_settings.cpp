#include <cstdlib>

#include "base/ascii.h"
#include "base/files.h"
#include "base/log.h"
#include "base/system.h"
#include "formats/hub.h"
#include "formats/hub_names.h"
#include "reprise/error.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxTokenBytes = 1 << 16;

// Service files and .env files leave "~" unexpanded.
fs::path pathVariable(const char* name, const fs::path& otherwise) {
  const std::string value = environment(name);
  if (value.starts_with("~/")) return fs::path(environment("HOME")) / value.substr(2);
  return value.empty() ? otherwise : fs::path(value);
}

fs::path under(const fs::path& folder, const char* name) { return folder.empty() ? folder : folder / name; }

std::string storedToken(const fs::path& file) {
  try {
    return std::string(trimmed(readFile(file, kMaxTokenBytes)));
  } catch (const Error& error) {
    logDebug("no stored hub token: {}", error.what());
    return "";
  }
}

}  // namespace

HubSettings HubSettings::fromEnvironment() {
  HubSettings settings;
  const fs::path home = pathVariable("HF_HOME", under(userCacheFolder(), "huggingface"));
  settings.cache = pathVariable("HF_HUB_CACHE", pathVariable("HUGGINGFACE_HUB_CACHE", under(home, "hub")));

  if (const std::string endpoint(trimmed(environment("HF_ENDPOINT"))); !endpoint.empty()) {
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  settings.token = trimmed(environment("HF_TOKEN"));
  if (settings.token.empty()) settings.token = storedToken(pathVariable("HF_TOKEN_PATH", under(home, "token")));

  const std::string offline = lowerCase(environment("HF_HUB_OFFLINE"));
  settings.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";

  const double timeout = std::strtod(environment("HF_HUB_DOWNLOAD_TIMEOUT").c_str(), nullptr);
  if (timeout > 0) settings.stallSeconds = timeout;
  return settings;
}

}  // namespace reprise
