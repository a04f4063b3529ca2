// A model's own head for multi-token prediction. Its family writes it.

#include <numeric>
#include <utility>

#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/draft_head.h"
#include "models/family.h"

namespace reprise {

ModelWithHead buildWithMtpHead(const Checkpoint& target, Precision precision, int imageDepth) {
  Assembly assembly = assemble(target, precision, {.exposeLastNorm = true, .imageDepth = imageDepth});
  const Config& config = assembly.config;
  if (!config.family->writeMtp) {
    fail(ErrorKind::kUnsupported,
         "{} is a {} model, and only Qwen3.5's MTP head is supported. Draft with ngram, a smaller model or an EAGLE-3 "
         "head.",
         target.path.string(), config.family->name);
  }
  ModelBuilder builder(config, precision);
  std::vector<UsedTensor> used;
  const std::optional<Value> logits = config.family->writeMtp(builder, Weights(target, config, used));
  if (!logits) {
    fail(ErrorKind::kInvalidInput,
         "{} has no MTP head: its {} tensors were left out. Use a copy that has them, or draft with ngram.",
         target.path.string(), target.gguf ? "nextn" : "mtp.*");
  }
  DraftHead head{"MTP", builder.finish(*logits), std::vector<int32_t>(config.vocabulary)};
  std::iota(head.targetTokens.begin(), head.targetTokens.end(), 0);
  return {modelOf(std::move(assembly), target), std::move(head)};
}

}  // namespace reprise
