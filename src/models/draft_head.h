#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "models/model.h"

namespace reprise {

// A small model that guesses its target's next tokens from the target's hidden state.
//
// The head's row at position i reads token i + 1 and hidden row i, and its logits are a guess at token i + 2. Hidden
// row i is the target's, where the target has run token i. Further on, it is the one that the head itself gave at
// position i - 1. So every step of a draft runs the same Program.
struct DraftHead {
  std::string_view kind;  // for people: "EAGLE-3" or "MTP"
  // Takes an input row with each token, and gives logits and a hidden row for each output. It has one page group,
  // which keeps every page, and no recurrent state.
  Program program;
  std::vector<int32_t> targetTokens;  // the target's token for each of the head's logits
};

struct ModelWithHead {
  // With the logits of buildModel's, bit for bit. It also gives a hidden row for every token of a step.
  Model target;
  DraftHead head;
};

// Whether the files say that they hold an EAGLE head, and not a model that runs on its own.
bool isEagleHead(const Checkpoint& checkpoint);

// These two throw where the head is missing, does not fit its target, or needs what we lack.
ModelWithHead buildWithEagleHead(const Checkpoint& target, const Checkpoint& head, Precision precision,
                                 int imageDepth = 0);
ModelWithHead buildWithMtpHead(const Checkpoint& target, Precision precision, int imageDepth = 0);

}  // namespace reprise
