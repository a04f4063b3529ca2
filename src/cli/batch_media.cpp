#include "cli/batch_media.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>
#include <system_error>

#include "api/defaults.h"
#include "base/hash.h"
#include "base/mapped_file.h"
#include "cli/console.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;

// Empty for a file that cannot be read, which its request will report.
std::string digestOf(const fs::path& path) {
  try {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) ? Hasher().add(MappedFile(path).bytes()).finishHex() : "";
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

std::string findNamedFile(const fs::path& batch, const std::string& path) {
  std::error_code ignored;
  const fs::path beside = batch.parent_path() / path;
  return !fs::exists(path, ignored) && fs::exists(beside, ignored) ? beside.string() : path;
}

bool hasMedia(const BatchEntry& entry) {
  return std::ranges::any_of(entry.request.messages, [](const Message& message) {
    return std::ranges::any_of(message.contents, [](const auto& part) { return part.type != "text"; });
  });
}

void fingerprintMedia(const RuntimeConfig& config, BatchInput& input) {
  const int maxTokens = imageMaxTokensOf(config);
  const std::string imageSettings = fmt::format("{} {}", maxTokens, config.multimodalDir);
  std::map<std::string, std::string> digests;
  ProgressBar bar("Checking files", ProgressBar::Unit::kCount);
  for (BatchEntry& entry : input.entries) {
    if (!hasMedia(entry)) continue;
    Hasher hasher;
    for (const Message& message : entry.request.messages) {
      for (const Message::MessageContent& part : message.contents) {
        if (part.type == "text") continue;
        const auto [known, isNew] = digests.try_emplace(part.content);
        if (isNew) known->second = digestOf(part.content);
        hasher.add(known->second).add(part.type == "image" ? imageSettings : config.transcriber);
      }
    }
    entry.addToFingerprint(hasher.finishHex());
    bar.update(&entry - input.entries.data(), input.entries.size());
  }
}

}  // namespace reprise::cli
