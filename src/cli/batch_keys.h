#pragma once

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

// From available_lora_weights. Empty where that lacks the name.
std::string readAdapterPath(const Json& topLevel, const std::string& name);

}  // namespace reprise::cli
