#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "api/opened_model.h"

namespace reprise::testing {

// Random weights seldom agree or repeat themselves. Where a bias leaves only these three printable tokens, which the
// drafter has in its vocabulary, guesses both hold and fail.
inline std::array<int32_t, 3> favouredTokens(const RuntimeConfig& config) {
  constexpr int32_t kFirstPrintable = 3;
  const std::vector<int32_t> known = openModel(config).draft.targetTokens;
  if (known.empty()) return {kFirstPrintable, kFirstPrintable + 1, kFirstPrintable + 2};
  const auto first = std::ranges::lower_bound(known, kFirstPrintable);
  return {first[0], first[1], first[2]};
}

}  // namespace reprise::testing
