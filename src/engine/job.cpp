#include "engine/job.h"

#include <string_view>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {

ContextExceeded::ContextExceeded(int64_t promptTokens, int context)
    : Error(ErrorKind::kCapacity,
            fmt::format("the prompt has {} tokens but the context holds {}{}. Shorten it or raise --context.",
                        withCommas(promptTokens), withCommas(context),
                        promptTokens == context ? ", the answer included" : "")),
      promptTokens_(promptTokens),
      context_(context) {}

void checkJobSettings(const Job& job) {
  checkSampling(job.sampling);
  if (job.maxTokens < 1) {
    fail(ErrorKind::kInvalidInput, "max_generate_length is {}, but must be at least 1.", job.maxTokens);
  }
}

void checkJob(const Job& job, int vocabularySize, int context) {
  checkJobSettings(job);
  const auto checkId = [&](std::string_view where, int32_t id) {
    if (id >= 0 && id < vocabularySize) return;
    fail(ErrorKind::kInvalidInput, "{} has token id {}, but the model's ids are from 0 to {}.", where, id,
         vocabularySize - 1);
  };
  for (const int32_t id : job.prompt) checkId("the prompt", id);
  for (const auto& [id, bias] : job.sampling.logitBias) checkId("logit_bias", id);
  if (job.thinking) checkId("the closing tag of thinking", job.thinking->closeTag);

  const int64_t length = std::ssize(job.prompt);
  if (length == 0) fail(ErrorKind::kInvalidInput, "the prompt is empty. Give it at least one token.");
  if (length >= context) throw ContextExceeded(length, context);
}

}  // namespace reprise
