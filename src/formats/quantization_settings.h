#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>

#include "formats/json.h"

namespace reprise {

// What a quantised checkpoint's tensors do not tell by themselves. Which layers are quantised, and at how many bits,
// they do tell.
struct QuantizationSettings {
  enum class Maker { kAwq, kGptq, kCompressedTensors, kModelOpt, kFp8 };

  Maker maker = Maker::kAwq;
  bool zerosAreOneLess = false;  // GPTQ's first format
  std::set<int64_t> blockSizes;  // of any layer, on either axis: a short last block hides them in the shapes
};

// Reads them from `config`, or from their own file in `folder`, which is then copied into `config`. Empty for a
// checkpoint that is not quantised. Throws for a format that is not supported.
std::optional<QuantizationSettings> readQuantizationSettings(Json& config, const std::filesystem::path& folder);

}  // namespace reprise
