#pragma once

#include <filesystem>

#include "program/precision.h"
#include "program/program.h"

namespace reprise::video {

struct TextEncoder {
  Program program;  // from tokens to one exposed value, with a row for each
  int vocabulary = 0;
  int width = 0;
};

// The first 50 layers of a Qwen3-VL, whose state MiniMax-H3 was trained to read. `folder` is that model's own.
TextEncoder buildTextEncoder(const std::filesystem::path& folder, Precision precision);

}  // namespace reprise::video
