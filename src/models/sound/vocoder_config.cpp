#include "models/sound/vocoder_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

namespace reprise {

std::vector<int> readSizes(const Settings& settings, std::string_view key, int max, std::vector<int> fallback) {
  constexpr int kMaxListed = 16;
  if (!settings.has(key)) return fallback;
  const std::vector<int64_t> listed = settings.integers(key);
  checkedSize("the length of " + settings.describe(key), std::ssize(listed), kMaxListed);
  std::vector<int> sizes(listed.size());
  std::ranges::transform(listed, sizes.begin(),
                         [&](int64_t size) { return checkedSize("each of " + settings.describe(key), size, max); });
  return sizes;
}

int checkedSamplesPerRow(const Settings& settings, std::string_view key, const std::vector<int>& rates, int before) {
  for (const int rate : rates) {
    before =
        checkedSize("the samples in a frame, by " + settings.describe(key), int64_t{before} * rate, kMaxSamplesPerRow);
  }
  return before;
}

int readDecoderWidth(const Settings& settings, size_t blocks, int fallback) {
  const int width = settings.size("decoder_dim", kMaxChannels).value_or(fallback);
  if (width >> blocks == 0) {
    refuseSetting(settings.describe("decoder_dim"), std::to_string(width), fmt::format("{} or more", 1 << blocks));
  }
  return width;
}

}  // namespace reprise
