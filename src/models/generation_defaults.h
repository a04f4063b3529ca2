#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/model.h"

namespace reprise {

class GgufMetadata;

// As in ModelFacts.
std::vector<int32_t> readEndTokens(const Checkpoint& checkpoint, int vocabularySize);

// A value outside its range is left out with a warning, since the model still runs.
SamplingDefaults readSamplingDefaults(const Checkpoint& checkpoint);

// Adds the end tokens that the metadata's vocabulary does not name yet, and refuses more than GGUF has keys for.
void writeEndTokens(std::span<const int32_t> tokens, GgufMetadata& metadata);

void writeSamplingDefaults(const SamplingDefaults& sampling, GgufMetadata& metadata);

}  // namespace reprise
