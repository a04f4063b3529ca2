#include "models/vision/tower_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "formats/checkpoint.h"
#include "models/encoder.h"

namespace reprise {
namespace {

using Colors = std::array<float, kColors>;

constexpr double kByteRange = 255;

// A list of one stands for all three colours.
template <class Number>
Colors colorsOf(const std::vector<Number>& values, const std::string& what, bool divides) {
  const auto isUsable = [&](Number value) {
    return std::abs(value) <= std::numeric_limits<float>::max() &&
           (!divides || value >= std::numeric_limits<float>::min());
  };
  if ((values.size() != 1 && values.size() != kColors) || !std::ranges::all_of(values, isUsable)) {
    fail(ErrorKind::kInvalidInput,
         "{} must hold a {}number for each of three colours. Correct it, or download it again.", what,
         divides ? "positive " : "");
  }
  Colors colors;
  for (size_t color = 0; color < kColors; ++color) colors[color] = static_cast<float>(values[color % values.size()]);
  return colors;
}

PixelSettings forBytes(PixelSettings pixels, double range) {
  for (float& mean : pixels.mean) mean *= static_cast<float>(range);
  for (float& deviation : pixels.deviation) deviation *= static_cast<float>(range);
  return pixels;
}

// By Pillow's numbers.
ResizeFilter readFilter(const Settings& keys, ResizeFilter fallback) {
  constexpr std::array kFilters = {ResizeFilter::kLanczos, ResizeFilter::kBilinear, ResizeFilter::kBicubic};
  const std::optional<int64_t> number = keys.integer("resample");
  if (!number) return fallback;
  if (*number < 1 || *number > std::ssize(kFilters)) {
    refuseSetting(keys.describe("resample"), std::to_string(*number), "1 (Lanczos), 2 (bilinear), 3 (bicubic)");
  }
  return kFilters[*number - 1];
}

}  // namespace

ProcessorSettings::ProcessorSettings(const Checkpoint& files) {
  const auto read = [&](const std::filesystem::path& path) {
    json_ = std::make_shared<const Json>(readJsonObject(path));
    return Settings(json_.get(), path.string());
  };
  if (const auto path = files.folder / "processor_config.json"; isPresent(path)) {
    keys_ = read(path).section("image_processor");
  }
  if (keys_.empty()) {
    const auto path = files.folder / "preprocessor_config.json";
    if (!isPresent(path)) {
      fail(ErrorKind::kNotFound, "{} is missing, and images need it. Download it into the folder of the weights.",
           path.string());
    }
    keys_ = read(path);
  }
  if (keys_.flag("do_resize") == false) refuseSetting(keys_.describe("do_resize"), "false", "true");
}

PixelSettings ProcessorSettings::pixels(const PixelSettings& defaults) const {
  PixelSettings pixels{readFilter(keys_, defaults.filter), {0, 0, 0}, {1, 1, 1}};
  if (keys_.flag("do_normalize").value_or(true)) {
    const auto read = [&](std::string_view key, const Colors& fallback, bool divides) {
      return keys_.has(key) ? colorsOf(keys_.numbers(key), keys_.describe(key), divides) : fallback;
    };
    pixels.mean = read("image_mean", defaults.mean, false);
    pixels.deviation = read("image_std", defaults.deviation, true);
  }
  if (keys_.flag("do_rescale") == false) return pixels;
  return forBytes(pixels, 1 / keys_.positive("rescale_factor").value_or(1 / kByteRange));
}

TowerConfig readProjectorConfig(const Checkpoint& files, ResizeFilter filter) {
  const GgufKeys keys = projectorKeys(files);
  const auto colors = [&](std::string_view key, bool divides) {
    const std::optional<std::vector<float>> values = files.gguf->getFloats(fmt::format("clip.vision.{}", key));
    return colorsOf(values.value_or(std::vector<float>()), keys.describe(key), divides);
  };
  const int patch = keys.size("patch_size", kMaxPatchSide);
  const int side = checkedSize("the count of patches along " + keys.describe("image_size"),
                               keys.size("image_size", kMaxImageSide) / patch, kMaxImageSide);
  return {.transformer = encoderConfig(files, {.width = keys.size("embedding_length", kMaxChannels),
                                               .hidden = keys.size("feed_forward_length", kMaxChannels),
                                               .layers = keys.size("block_count", kMaxCount),
                                               .heads = keys.size("attention.head_count", kMaxCount),
                                               .epsilon = keys.positive("attention.layer_norm_epsilon")}),
          .patch = patch,
          .tableSide = side,
          .outputWidth = keys.size("projection_dim", kMaxChannels),
          .pixels = forBytes({filter, colors("image_mean", false), colors("image_std", true)}, kByteRange)};
}

}  // namespace reprise
