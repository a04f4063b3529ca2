#pragma once

#include <string>
#include <vector>

#include "formats/json.h"
#include "reprise/request.h"

namespace reprise::cli {

// What deserves a warning, each once, in the order met.
struct Oddities {
  std::vector<std::string> unknownKeys;
  std::vector<std::string> tuningKeys;  // of speculation, which cannot change an answer
  std::vector<std::string> roles;       // such as "User", which many templates would write out or drop unremarked
};

// These throw an Error that names the key. A null value counts as an absent key.

// Fills what `settings` leaves unset, first from the file and then from the format's defaults. Returns batch_size.
int readTopLevel(const Json& object, GenerationSettings& settings, Oddities& oddities);

LLMGenerationRequest::Request readRequest(const Json& object, Oddities& oddities);

// Equal for settings that give equal answers.
std::string describeSettings(const GenerationSettings& settings);

}  // namespace reprise::cli
