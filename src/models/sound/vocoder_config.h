#pragma once

#include <string_view>
#include <vector>

#include "models/settings.h"

// The settings that vocoders have in common.
namespace reprise {

// Far above every published vocoder, and low enough that a Program's tables stay small.
inline constexpr int kMaxSamplesPerRow = 1 << 13;
inline constexpr int kMaxKernelTaps = 64;

// A list of 1 to 16 numbers, each from 1 to `max`.
std::vector<int> readSizes(const Settings& settings, std::string_view key, int max, std::vector<int> fallback);
// Their product, times `before`. Throws past kMaxSamplesPerRow.
int checkedSamplesPerRow(const Settings& settings, std::string_view key, const std::vector<int>& rates, int before = 1);
// The first decoder block's channels, which each of them halves.
int readDecoderWidth(const Settings& settings, size_t blocks, int fallback);

}  // namespace reprise
