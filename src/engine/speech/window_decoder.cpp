#include "engine/speech/window_decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace reprise {
namespace {

// People do repeat themselves, but this is about all that they can say in a window.
constexpr size_t kLoopTokens = 128;
constexpr int kMaxLoops = 3;

}  // namespace

WindowDecoder::WindowDecoder(const WhisperTokens& tokens, int vocabulary, int context)
    : picker_(tokens, vocabulary), end_(tokens.end), context_(context) {
  tokens_.reserve(context_);
  logProbs_.reserve(context_);
}

void WindowDecoder::start(std::span<const int32_t> prefix, size_t known, bool timestamps) {
  tokens_.assign(prefix.begin(), prefix.end());
  logProbs_.clear();
  prefixSize_ = prefix.size();
  known_ = known;
  timestamps_ = timestamps;
  banned_.reset();
  loops_ = 0;
}

bool WindowDecoder::read(std::span<const float> logits) {
  const SpeechPick pick = picker_.pick(logits, said(), timestamps_, std::exchange(banned_, std::nullopt));
  logProbs_.push_back(pick.logProb);
  if (pick.token == end_) return false;
  known_ = tokens_.size();
  tokens_.push_back(pick.token);
  if (const std::optional<Loop> loop = findLoop(said(), kLoopTokens)) return leave(*loop);
  return tokens_.size() < context_;
}

// Goes back to the end of the loop's first round, to take the next best way from there.
bool WindowDecoder::leave(Loop loop) {
  banned_ = said()[loop.first];
  logProbs_.resize(loop.first + loop.period);
  tokens_.resize(prefixSize_ + logProbs_.size());
  known_ = tokens_.size() - 1;
  return ++loops_ < kMaxLoops;
}

float WindowDecoder::averageLogProb() const {
  return std::accumulate(logProbs_.begin(), logProbs_.end(), 0.0F) /
         static_cast<float>(std::max<size_t>(logProbs_.size(), 1));
}

}  // namespace reprise
