#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache_request.h"
#include "engine/attachments.h"
#include "engine/sampler.h"
#include "engine/text_stream.h"
#include "engine/thinking_budget.h"
#include "program/step.h"
#include "reprise/error.h"
#include "reprise/metrics.h"
#include "text/token_constraint.h"

namespace reprise {

class Channel;

// The first rows of an earlier job's hidden states.
struct KnownHidden {
  std::shared_ptr<const Channel> channel;
  int rows = 0;
};

// A request as the engine takes it: tokens, with every setting resolved.
struct Job {
  std::vector<int32_t> prompt;
  SamplingParams sampling;
  int64_t maxTokens = std::numeric_limits<int64_t>::max();  // the context may end the answer sooner
  std::vector<int32_t> endTokens;
  std::optional<TextStream> text;  // without it, the answer is only tokens
  std::optional<ThinkingBudget> thinking;
  CacheRequestOptions cache;
  // With this the job generates nothing, and pins its prompt's state as that of this system prompt.
  std::optional<std::string> saveAs;
  double secondsToMake = 0;  // formatting and tokenizing
  AdapterId adapter = kNoAdapter;
  std::shared_ptr<TokenConstraint> constraint;  // this job's own
  bool scorePrompt = false;                     // needs the logits of the whole prompt, so it reuses nothing
  bool speculates = true;
  std::function<void()> wake;  // see Channel
  Attachments attachments;
  // The channel is to keep this value's row for each token of an attachment, so reuse stops at the first whose row is
  // not known.
  std::optional<ExposedId> keepsHidden;
  KnownHidden knownHidden;  // whole runs
  MultimodalMetrics media;  // what making the prompt adds to the engine's
};

// The protocols each have their own words for this one, which agents look for.
class ContextExceeded : public Error {
 public:
  ContextExceeded(int64_t promptTokens, int context);

  int64_t promptTokens() const { return promptTokens_; }
  int context() const { return context_; }

 private:
  int64_t promptTokens_;
  int context_;
};

// Throws for a setting that no model could take.
void checkJobSettings(const Job& job);

// Throws for anything that would harm the engine or the other requests.
void checkJob(const Job& job, int vocabularySize, int context);

}  // namespace reprise
