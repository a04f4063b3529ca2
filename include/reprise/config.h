#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "reprise/block_reuse_config.h"

namespace reprise {

inline constexpr const char* kDefaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct";

// kAuto is kStored for a GGUF and kQ8 for safetensors.
enum class WeightPrecision { kAuto, kStored, kQ8, kQ4 };

enum class KvPrecision { kF32, kF16, kQ8 };

enum class Device { kAuto, kCpu, kCuda };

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
  int cachePages = 0;        // for each group of layers with the same window

  // Imposed on the layers of full attention, which changes answers. 0 imposes nothing.
  int window = 0;      // a token sees this many tokens, itself included
  int sinkTokens = 0;  // and this many at the start

  BlockReuseConfig blockReuseConfig;
  std::string cacheDir;         // keeps the context cache on disk too; empty for none
  uint64_t cacheDiskBytes = 0;  // the most that the folder holds; 0 for 4 GiB

  std::unordered_map<std::string, std::string> loraWeightsMap;  // names, and the folders or hub names of adapters

  // Speculation, which never changes an answer: "none", "ngram", "mtp", or a draft model or EAGLE-3 head, named as
  // `model` is. Empty for the default.
  std::string draft;
  int draftTokens = 0;  // in each step; 0 adapts to what pays

  // The encoders: a folder or an mmproj file, named as `model` is. Empty for the model's own, if it has any.
  std::string multimodalDir;
  int imageMaxTokens = 0;   // larger images are scaled down; 0 for 1,024
  std::string transcriber;  // a Whisper model, named as `model` is, that turns audio parts into text; empty for none

  Device device = Device::kAuto;
  int tensorParallel = 1;  // devices that share each layer
  bool graphs = true;      // replay captured decode steps on a GPU

  uint64_t reservedBytes = 0;  // of `memoryBytes`, left for what the caller allocates later
};

}  // namespace reprise
