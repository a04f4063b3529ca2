#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/json.h"
#include "reprise/request.h"

namespace reprise::cli {

// What deserves a warning, each once, in the order met.
struct Oddities {
  std::vector<std::string> unknownKeys;
  std::vector<std::string> roles;  // such as "User", which many templates would write out or drop unremarked
};

// These throw an Error that names the key. A null value counts as an absent key.

// Fills what `settings` leaves unset, first from the file and then from the format's defaults. Returns batch_size.
int readTopLevel(const Json& json, GenerationSettings& settings, Oddities& oddities);

LLMGenerationRequest::Request readRequest(const Json& json, Oddities& oddities);

// Those of `names` that available_lora_weights has.
std::map<std::string, std::string> readAdapterPaths(const Json& topLevel, const std::set<std::string>& names);

}  // namespace reprise::cli
