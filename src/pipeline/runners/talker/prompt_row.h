#pragma once

#include <cstdint>

#include "program/step.h"

namespace reprise::pipeline {

// The thinker keeps this many of its latest hidden states, for the turns to come.
inline constexpr int kRememberedHiddenRows = 16384;

// A row of the port "prompt", which the llm runner writes and the talker reads.
struct PromptRow {
  static constexpr int kFields = 2 + kRotaryAxes;

  int32_t token = 0;
  RotaryPosition position{};
  int32_t hasHidden = 0;  // 1 where it takes the next row of the port "hidden"
};
static_assert(sizeof(PromptRow) == PromptRow::kFields * sizeof(int32_t));

}  // namespace reprise::pipeline
