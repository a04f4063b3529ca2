#pragma once

#include <cstdint>

namespace reprise {

inline constexpr int kMaxPickedLogprobs = 20;

// How to pick from one row of logits. The settings mean what they do in SamplingParams.
struct PickOrder {
  // The token is the one at which the running sum of the kept tokens' weights, in order of id, passes this share.
  double share = 0;
  float temperature = 0;  // 0 is greedy
  float topP = 1;
  float minP = 0;
  int32_t topK = 0;
  int32_t logprobs = 0;      // at most kMaxPickedLogprobs; a smaller vocabulary gives fewer
  bool keepsLogits = false;  // the row comes to the host all the same
};

struct Picked {
  struct Likely {
    int32_t id;
    float logprob;
  };

  int32_t token;  // -1 where a logit is not finite
  // These are there only if asked for, and are of the untouched logits.
  float logprob;
  Likely likeliest[kMaxPickedLogprobs];  // best first
};

// Picks tokens on a device, so that their rows of logits need not come to the host. A row's result depends on nothing
// but its logits and its order.
class TokenPicker {
 public:
  virtual ~TokenPicker() = default;

  // For one output of the next step, whose row of Logits is then undefined. Outputs must come in ascending order.
  virtual void order(int output, const PickOrder& order) = 0;
  // Forgets the orders so far. Each step does, too.
  virtual void clear() = 0;
  // Of an output that the last step had an order for.
  virtual const Picked& picked(int output) const = 0;
};

}  // namespace reprise
