#pragma once

#include <vector>

#include "models/config.h"
#include "models/gguf_keys.h"

namespace reprise {

struct Lfm2Config {
  std::vector<bool> attends;  // by layer; the others have a short convolution
  int taps = 0;
  bool convBias = false;  // also on the projections around it
  bool selectionBias = false;
  float expertScale = 1;
};

Config configureLfm2(const Settings& settings);
Config configureLfm2Moe(const Settings& settings);
Config configureLfm2Gguf(const GgufKeys& keys);
Config configureLfm2MoeGguf(const GgufKeys& keys);

}  // namespace reprise
