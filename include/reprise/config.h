#pragma once

#include <cstdint>
#include <string>

namespace reprise {

inline constexpr const char* kDefaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct";

// kAuto is kStored for a GGUF and kQ8 for safetensors.
enum class WeightPrecision { kAuto, kStored, kQ8, kQ4 };

enum class KvPrecision { kF32, kF16, kQ8 };

// How a model is loaded. A number left at 0 is derived from the model, the machine and the other numbers.
struct RuntimeConfig {
  std::string model = kDefaultModel;  // a folder, a .gguf file, or a hub name: [owner/]model[:QUANT][@revision]
  WeightPrecision weights = WeightPrecision::kAuto;
  KvPrecision kv = KvPrecision::kF16;
  int threads = 0;
  uint64_t memoryBytes = 0;  // for the whole process
  int context = 0;           // tokens of one request, prompt and answer together
  int maxBatch = 0;          // requests that run at once; the others wait
  int prefillChunk = 0;      // prompt tokens in one step
  int pageSize = 0;          // tokens: a power of two from 4 to 256
  int cachePages = 0;
};

}  // namespace reprise
