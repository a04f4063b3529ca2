#include "engine/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "base/error.h"

namespace reprise {
namespace {

// Below this, the reciprocal could overflow, and only the best token has any weight.
constexpr float kLeastTemperature = 1e-6F;

void checkRange(std::string_view name, float value, float low, float high) {
  if (value >= low && value <= high) return;
  fail(ErrorKind::kInvalidInput, "{} is {}, but must be from {} to {}.", name, value, low, high);
}

// One output of SplitMix64: the one at `index` in the stream that starts from `state`.
uint64_t splitMix(uint64_t state, uint64_t index) {
  uint64_t bits = state + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

void forbidOthers(std::span<float> logits, std::span<const uint32_t> allowed) {
  constexpr size_t kBits = 32;
  for (size_t first = 0; first < logits.size(); first += kBits) {
    const std::span<float> run = logits.subspan(first, std::min(kBits, logits.size() - first));
    const uint32_t word = allowed[first / kBits];
    if (word == 0) {
      std::ranges::fill(run, kForbiddenLogit);
      continue;
    }
    for (uint32_t rest = ~word; rest != 0 && std::cmp_less(std::countr_zero(rest), run.size()); rest &= rest - 1) {
      run[std::countr_zero(rest)] = kForbiddenLogit;
    }
  }
}

double weightOf(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The fewest of the likeliest candidates that weigh `wanted` together. Halving finds them in linear time, with no sort.
std::span<Candidate> nucleus(std::span<Candidate> candidates, double wanted) {
  size_t low = 0;
  size_t high = candidates.size();
  while (high - low > 1) {
    const size_t middle = (low + high) / 2;
    std::nth_element(candidates.begin() + low, candidates.begin() + middle, candidates.begin() + high, kLikelier);
    const double weight = weightOf(candidates.subspan(low, middle - low));
    if (weight >= wanted) {
      high = middle;
    } else {
      wanted -= weight;
      low = middle;
    }
  }
  return candidates.first(high);
}

}  // namespace

void checkSampling(const SamplingParams& params) {
  checkRange("temperature", params.temperature, 0, 100);
  checkRange("top_p", params.topP, 0, 1);
  checkRange("min_p", params.minP, 0, 1);
  checkRange("repetition_penalty", params.repetitionPenalty, 0.01F, 100);
  checkRange("presence_penalty", params.presencePenalty, -2, 2);
  checkRange("frequency_penalty", params.frequencyPenalty, -2, 2);
  checkRange("num_logprobs", static_cast<float>(params.numLogprobs), 0, kMaxLogprobs);
  for (const auto& [id, bias] : params.logitBias)
    checkRange(fmt::format("logit_bias of token {}", id), bias, -100, 100);
  if (params.topK < 0) {
    fail(ErrorKind::kInvalidInput, "top_k is {}, but must be a count, or 0 for no limit.", params.topK);
  }
}

double uniformRandom(uint64_t seed, uint32_t choice, uint64_t position) {
  return static_cast<double>(splitMix(splitMix(splitMix(seed, 0), choice), position) >> 11) * 0x1p-53;
}

PickOrder pickOrderOf(const SamplingParams& params, int position) {
  return {.share = uniformRandom(params.seed, params.choice, position),
          .temperature = params.temperature < kLeastTemperature ? 0 : params.temperature,
          .topP = params.topP,
          .minP = params.minP,
          .topK = static_cast<int32_t>(std::min<int64_t>(params.topK, INT32_MAX))};
}

int32_t tokenOf(const Picked& picked) {
  if (picked.token < 0) failForInfiniteLogits();
  return picked.token;
}

Sampler::Sampler(int vocabularySize)
    : vocabularySize_(vocabularySize),
      blocks_(vocabularySize),
      adjusted_(vocabularySize),
      logprobs_(kMaxLogprobs),
      uses_(vocabularySize * sizeof(int32_t)) {}

uint64_t Sampler::scratchBytes(int vocabularySize) {
  return vocabularySize * (sizeof(Candidate) + sizeof(float) + sizeof(int32_t));
}

int32_t Sampler::sample(std::span<const float> logits, const SamplingParams& params, std::span<const int32_t> history,
                        size_t promptLength, std::span<const uint32_t> allowed, std::span<const int32_t> guesses) {
  const bool penalizes = params.penalizes();
  if (penalizes || !params.logitBias.empty() || !allowed.empty()) {
    adjusted_.truncate(0);
    adjusted_.append(logits);
    for (const auto& [id, bias] : params.logitBias) adjusted_.items()[id] += bias;
    if (penalizes) penalize(params, history, promptLength, guesses);
    if (!allowed.empty()) forbidOthers(adjusted_.items(), allowed);
    logits = adjusted_.items();
  }
  blocks_.scan(logits);
  if (params.temperature < kLeastTemperature) return blocks_.argmax();
  return draw(params, uniformRandom(params.seed, params.choice, history.size() + guesses.size()));
}

TokenScore Sampler::score(std::span<const float> logits, int32_t token, int count) {
  blocks_.scan(logits);
  const double logTotal = blocks_.max() + std::log(blocks_.totalWeight(1));
  logprobs_.truncate(0);
  if (count > 0) {
    const std::span<Candidate> best = blocks_.best(std::min(count, vocabularySize_));
    std::ranges::sort(best, kLikelier);
    for (const Candidate& candidate : best) {
      logprobs_.push({candidate.id, static_cast<float>(candidate.logit - logTotal)});
    }
  }
  return {static_cast<float>(logits[token] - logTotal), logprobs_.items()};
}

TokenScore Sampler::score(const Picked& picked, int count) {
  logprobs_.truncate(0);
  for (const auto [id, logprob] : std::span(picked.likeliest, std::min(count, vocabularySize_))) {
    logprobs_.push({id, logprob});
  }
  return {picked.logprob, logprobs_.items()};
}

void Sampler::penalize(const SamplingParams& params, std::span<const int32_t> history, size_t promptLength,
                       std::span<const int32_t> guesses) {
  // 1 for a token of the history, and 1 more for each time that it was generated.
  auto* uses = uses_.as<int32_t>();
  const auto forEachFrom = [&](size_t first, const auto& visit) {
    std::ranges::for_each(history.subspan(first), visit);
    std::ranges::for_each(guesses, visit);
  };
  forEachFrom(0, [&](int32_t token) { uses[token] = 1; });
  forEachFrom(promptLength, [&](int32_t token) { ++uses[token]; });
  forEachFrom(0, [&](int32_t token) {
    if (uses[token] == 0) return;
    const auto generated = static_cast<float>(std::exchange(uses[token], 0) - 1);
    float& logit = adjusted_.items()[token];
    logit = logit < 0 ? logit * params.repetitionPenalty : logit / params.repetitionPenalty;
    if (generated > 0) logit -= params.presencePenalty + params.frequencyPenalty * generated;
  });
}

int32_t Sampler::draw(const SamplingParams& params, double share) {
  const float scale = 1 / params.temperature;
  const bool cutsByRank = params.topK > 0 && params.topK < vocabularySize_;
  if (!cutsByRank && params.topP == 1 && params.minP == 0) return blocks_.draw(scale, share);

  std::span<Candidate> candidates;
  double total = 0;
  if (cutsByRank) {
    candidates = blocks_.best(static_cast<int>(params.topK));
  } else {
    // Tokens lighter than the second bound weigh less than 1 - topP all together, so none is in the nucleus.
    if (params.topP < 1) total = blocks_.totalWeight(scale);
    const double least = std::max<double>(params.minP, (1 - params.topP) * total / vocabularySize_);
    constexpr double kMargin = 0.99;  // for rounding; the exact cuts follow
    candidates = blocks_.atLeast(static_cast<float>(blocks_.max() + params.temperature * std::log(least * kMargin)));
  }
  for (Candidate& candidate : candidates) candidate.weight = blocks_.weight(candidate.logit, scale);
  if (cutsByRank) total = weightOf(candidates);
  if (params.topP < 1) candidates = nucleus(candidates, params.topP * total);
  for (Candidate& candidate : candidates) {
    if (candidate.weight < params.minP) candidate.weight = 0;
  }
  if (params.onDevice) std::ranges::sort(candidates, {}, &Candidate::id);

  double left = share * weightOf(candidates);
  for (const Candidate& candidate : candidates) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return blocks_.argmax();
}

}  // namespace reprise
