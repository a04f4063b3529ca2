#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/buffer.h"
#include "engine/logit_blocks.h"
#include "engine/reserved_array.h"
#include "program/token_picker.h"

namespace reprise {

// The settings apply in this order, as in `transformers`. The defaults leave the model's distribution as it is.
struct SamplingParams {
  std::vector<std::pair<int32_t, float>> logitBias;
  float repetitionPenalty = 1;
  float presencePenalty = 0;
  float frequencyPenalty = 0;
  float temperature = 1;  // 0 is greedy
  int64_t topK = 0;       // 0 for no limit
  float topP = 1;
  float minP = 0;

  uint64_t seed = 0;
  uint32_t choice = 0;  // tells apart answers that share a prompt and a seed
  int numLogprobs = 0;
  // A device picks the request's tokens. The host then draws as the device does, so that a drafter's guesses match.
  bool onDevice = false;

  bool penalizes() const { return repetitionPenalty != 1 || presencePenalty != 0 || frequencyPenalty != 0; }
};

inline constexpr int kMaxLogprobs = 1024;
// It weighs exactly nothing, and stays finite at any temperature.
inline constexpr float kForbiddenLogit = -1e30F;

// Throws an error that names the setting. The ids of the bias are left to whoever knows the vocabulary.
void checkSampling(const SamplingParams& params);

// In [0, 1). It has no state, so a token does not depend on what was sampled before it or beside it.
double uniformRandom(uint64_t seed, uint32_t choice, uint64_t position);

// What a device needs to pick the token at `position`, where there is no bias and no penalty. It asks for no scores.
PickOrder pickOrderOf(const SamplingParams& params, int position);
// Throws if a logit was not finite.
int32_t tokenOf(const Picked& picked);

struct TokenLogprob {
  int32_t id = 0;
  float logprob = 0;
};

// From the untouched logits.
struct TokenScore {
  float logprob = 0;
  std::span<const TokenLogprob> likeliest;  // of all that could have stood there, best first
};

// Picks tokens from logits. It holds only scratch memory, so one serves every request, and it never allocates.
class Sampler {
 public:
  explicit Sampler(int vocabularySize);
  static uint64_t scratchBytes(int vocabularySize);

  // Picks the token after `history`, which starts with a prompt of `promptLength`. Throws if a logit is not finite.
  // `allowed` is as TokenConstraint gives it. `guesses` count as the end of the history.
  int32_t sample(std::span<const float> logits, const SamplingParams& params, std::span<const int32_t> history,
                 size_t promptLength, std::span<const uint32_t> allowed = {}, std::span<const int32_t> guesses = {});

  // With the `count` likeliest tokens, which are valid until the next call.
  TokenScore score(std::span<const float> logits, int32_t token, int count);
  // The same, from a device that was asked for `count`.
  TokenScore score(const Picked& picked, int count);

 private:
  void penalize(const SamplingParams& params, std::span<const int32_t> history, size_t promptLength,
                std::span<const int32_t> guesses);
  int32_t draw(const SamplingParams& params, double share);

  int vocabularySize_;
  LogitBlocks blocks_;
  ReservedArray<float> adjusted_;
  ReservedArray<TokenLogprob> logprobs_;
  Buffer uses_;  // an int32_t for each token, all 0 between calls
};

}  // namespace reprise
