#include "engine/job.h"

#include <string_view>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise {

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
  if (length >= context) {
    fail(ErrorKind::kCapacity, "the prompt has {} tokens but the context holds {}{}. Shorten it or raise --context.",
         withCommas(length), withCommas(context), length == context ? ", the answer included" : "");
  }
}

}  // namespace reprise
