#include "cache/cache_request.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace reprise {

std::string describeReason(const CacheExplanation& explanation) {
  switch (explanation.reason) {
    case ReuseStop::kDiverged:
      return fmt::format("prompt diverged at token {}", explanation.divergedAt);
    case ReuseStop::kEvicted:
      return "evicted";
    case ReuseStop::kNoSnapshot:
      return "no snapshot";
    case ReuseStop::kWindowGone:
      return "window gone";
    case ReuseStop::kNoDraftState:
      return "no draft state";
    case ReuseStop::kBypass:
      return "bypass";
    case ReuseStop::kNewText:
      break;
  }
  return "new text";
}

CacheRequest::CacheRequest(CacheRequestOptions options, std::span<const int32_t> prompt, int maxLength, int pageSize)
    : options_(std::move(options)),
      chain_(options_.root, pageSize, std::max(maxLength, static_cast<int>(prompt.size())), options_.media),
      promptLength_(static_cast<int>(prompt.size())),
      maxLength_(std::max(maxLength, promptLength_)) {
  if (prompt.empty()) fail(ErrorKind::kInvalidInput, "the prompt is empty. Give at least one token.");
  tokens_.reserve(maxLength_);
  tokens_.assign(prompt.begin(), prompt.end());
  chain_.extend(tokens_);
  if (options_.media.empty()) return;
  keys_.reserve(maxLength_);
  keys_.assign(prompt.begin(), prompt.end());
}

void CacheRequest::append(int32_t token) {
  if (length() == maxLength_) fail(ErrorKind::kInternal, "a sequence has outgrown its {} tokens.", maxLength_);
  tokens_.push_back(token);
  if (!keys_.empty()) keys_.push_back(token);
  chain_.extend(tokens_);
}

}  // namespace reprise
