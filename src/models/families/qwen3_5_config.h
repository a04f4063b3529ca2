#pragma once

#include <vector>

#include "models/config.h"
#include "models/gguf_keys.h"

namespace reprise {

struct Qwen35Config {
  std::vector<bool> recurrent;  // by layer; the others have attention
  // Of the delta rule:
  int keyHeads = 0;
  int keyDim = 0;
  int valueHeads = 0;
  int valueDim = 0;
  int taps = 0;
  int sharedHidden = 0;  // of the expert that every token uses
};

Config configureQwen35(const Settings& settings);
Config configureQwen35Moe(const Settings& settings);
Config configureQwen35Gguf(const GgufKeys& keys);
Config configureQwen35MoeGguf(const GgufKeys& keys);

}  // namespace reprise
