#pragma once

#include <cstdint>

namespace reprise {

// Follows a model's thinking tags, and says when it has thought for long enough.
struct ThinkingBudget {
  int32_t openTag = 0;
  int32_t closeTag = 0;
  int64_t tokensLeft = 0;
  bool thinking = false;  // true from the start where the prompt ends with the opening tag

  bool mustClose() const { return thinking && tokensLeft == 0; }

  void observe(int32_t token) {
    if (!thinking) {
      thinking = token == openTag;
    } else if (token == closeTag) {
      thinking = false;
    } else {
      --tokensLeft;
    }
  }
};

}  // namespace reprise
