#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/omni/talker.h"
#include "pipeline/runners/talker/prompt_row.h"

namespace reprise::pipeline {

// One row of the talker's decoder, from before it speaks.
struct OpeningRow {
  static constexpr int32_t kNone = -1;

  int32_t token = 0;
  int32_t hidden = kNone;  // the row of the thinker's hidden states that takes the token's place
  int32_t code = kNone;
  RotaryPosition position{};
};

// What the talker reads before the answer: the user's turns, the header of the assistant's, and the speaker. Throws for
// a prompt that is no chat, or does not go with the model or the hidden states.
void writeOpening(const Talker& model, std::span<const PromptRow> prompt, int64_t hiddenRows, int32_t speaker,
                  std::vector<OpeningRow>& rows);

}  // namespace reprise::pipeline
