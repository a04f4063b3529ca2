#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/dtype.h"
#include "program/precision.h"
#include "program/program.h"

namespace reprise {

struct Checkpoint;

// What the model's makers suggest. Each is unset where they say nothing.
struct SamplingDefaults {
  std::optional<float> temperature;  // 0 where they ask for greedy decoding
  std::optional<int> topK;           // 0 for no limit
  std::optional<float> topP;
  std::optional<float> minP;
  std::optional<float> repetitionPenalty;
};

struct StoredType {
  DType type = DType::kF32;
  int64_t parameters = 0;
};

struct ModelFacts {
  std::string family;  // for people: "Qwen3-MoE"
  int layers = 0;
  int vocabularySize = 0;
  int context = 0;                      // the tokens that it was trained for
  bool contextIsHardLimit = false;      // positions are learned, so no later one can be computed
  int64_t parameters = 0;               // tied and unused tensors add nothing
  std::vector<StoredType> storedTypes;  // the most used first
  // From the config files or the GGUF, ascending and inside the vocabulary. A tokenizer may name one more.
  std::vector<int32_t> endTokens;
  SamplingDefaults sampling;
};

struct Model {
  ModelFacts facts;
  Program program;                       // keeps the files mapped, so the Checkpoint may go
  std::optional<ExposedId> spokenState;  // what its talker reads, where it has one
};

// Checks the config and every tensor's shape, and writes the family's Program. It reads norms and biases but no whole
// matrix, so it is quick at any size. With the depth of an image encoder's features, the Program takes those too.
Model buildModel(const Checkpoint& checkpoint, Precision precision, int imageDepth = 0);

}  // namespace reprise
