#include "engine/speech/token_rules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace reprise {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

// Independent maxima become vector instructions, which one running maximum does not.
float highest(std::span<const float> scores) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> best;
  best.fill(kForbidden);
  for (; scores.size() >= kLanes; scores = scores.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) best[lane] = scores[lane] > best[lane] ? scores[lane] : best[lane];
  }
  for (const float score : scores) best[0] = std::max(best[0], score);
  return *std::ranges::max_element(best);
}

// The sum of exp(score - top). The terms left out are most of them, and together under a thousandth.
float weightOf(std::span<const float> scores, float top) {
  const float least = top - 18;
  double sum = 0;
  for (const float score : scores) {
    if (score > least) sum += std::exp(score - top);
  }
  return static_cast<float>(sum);
}

}  // namespace

void SpeechPicker::forbid(size_t from, size_t to) {
  std::ranges::fill(std::span(scores_).subspan(from, to - from), kForbidden);
}

void SpeechPicker::applyTimestampRules(std::span<const int32_t> said) {
  const size_t first = tokens_.firstTimestamp();
  scores_[tokens_.noTimestamps] = kForbidden;
  if (said.empty()) {
    forbid(0, first);
    forbid(first + tokens_.latestFirstTimestamp + 1, scores_.size());
    return;
  }
  const auto isTimestamp = [&](int32_t id) { return tokens_.isTimestamp(id); };
  const bool closed = isTimestamp(said.back()) && said.size() >= 2 && !isTimestamp(said[said.size() - 2]);
  const bool opened = isTimestamp(said.back()) && !closed;
  if (opened) forbid(first, scores_.size());
  if (closed) forbid(0, tokens_.end);
  // A segment may start where the last one ended, but must end later than it started.
  if (const auto last = std::find_if(said.rbegin(), said.rend(), isTimestamp); last != said.rend()) {
    forbid(first, *last + (closed ? 0 : 1));
  }
}

SpeechPick SpeechPicker::pick(std::span<const float> logits, std::span<const int32_t> said, bool timestamps,
                              std::optional<int32_t> banned) {
  std::ranges::copy(logits, scores_.begin());
  for (const int32_t id : tokens_.suppressed) scores_[id] = kForbidden;
  if (said.empty()) {
    for (const int32_t id : tokens_.suppressedAtStart) scores_[id] = kForbidden;
  }
  if (banned) scores_[*banned] = kForbidden;
  if (timestamps) applyTimestampRules(said);

  std::span<const float> allowed = scores_;
  const std::span<const float> times = allowed.subspan(tokens_.firstTimestamp());
  const float bestText = highest(allowed.first(tokens_.firstTimestamp()));
  const float bestTime = highest(times);
  float best = std::max(bestText, bestTime);
  if (!std::isfinite(best)) return {tokens_.end, 0};
  // The chance that a segment ends is spread over many timestamps, so they compete with the text as one.
  if (timestamps && bestTime + std::log(weightOf(times, bestTime)) > bestText) {
    allowed = times;
    best = bestTime;
  }
  return {static_cast<int32_t>(&*std::ranges::find(allowed, best) - scores_.data()),
          -std::log(weightOf(allowed, best))};
}

float probabilityOf(int32_t token, std::span<const float> logits) {
  const float top = highest(logits);
  return std::exp(logits[token] - top) / weightOf(logits, top);
}

std::optional<Loop> findLoop(std::span<const int32_t> said, size_t minTokens) {
  constexpr size_t kMinRounds = 4;
  for (size_t period = 1; period * kMinRounds <= said.size(); ++period) {
    size_t first = said.size() - period;
    while (first > 0 && said[first - 1] == said[first - 1 + period]) --first;
    if (said.size() - first >= std::max(minTokens, period * kMinRounds)) return Loop{first, period};
  }
  return std::nullopt;
}

}  // namespace reprise
