#pragma once

#include <string>
#include <vector>

#include "formats/json.h"
#include "reprise/request.h"

namespace reprise::cli {

// Keys that were passed over, each once, in the order met.
struct SkippedKeys {
  std::vector<std::string> unknown;
  std::vector<std::string> tuning;  // of a cache or of speculation, which cannot change an answer
};

// These throw an Error that names the key. A null value counts as an absent key.

// Fills what `settings` leaves unset, first from the file and then from the format's defaults. Returns batch_size.
int readTopLevel(const Json& object, GenerationSettings& settings, SkippedKeys& skipped);

LLMGenerationRequest::Request readRequest(const Json& object, SkippedKeys& skipped);

// Equal for equal settings.
std::string describeSettings(const GenerationSettings& settings);

}  // namespace reprise::cli
