#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "reprise/error.h"
#include "reprise/request.h"

namespace reprise::cli {

enum class BatchFormat { kJson, kJsonLines };

struct BatchEntry {
  std::string place;  // for messages: "request 3", "request 3 (line 5)"
  LLMGenerationRequest::Request request;
  std::string messages = "[]";  // as the file gave them, in JSON
  std::string fingerprint;      // of all in the file and the flags that can change the answer
  std::optional<Error> error;   // why it cannot run

  void addToFingerprint(const std::string& hexDigest) { fingerprint += hexDigest.substr(0, 16); }
};

struct BatchInput {
  BatchFormat format = BatchFormat::kJson;
  int batchSize = 1;
  GenerationSettings settings;  // for what a request leaves unset
  std::vector<BatchEntry> entries;
  std::unordered_map<std::string, std::string> adapters;  // of available_lora_weights, those that are used

  std::string adapterOf(const BatchEntry& entry) const;
  std::set<std::string> namedAdapters() const;
};

// Throws where the file as a whole is wrong, and warns of keys that have no effect. `flags` win over its top level.
BatchInput readBatchInput(const std::filesystem::path& path, const GenerationSettings& flags);

}  // namespace reprise::cli
