#include "api/answer_rules.h"

#include <string>
#include <vector>

#include "base/utf8.h"

namespace reprise {
namespace {

TextStream makeTextStream(const Tokenizer& tokenizer, const Prompt& prompt, std::vector<std::string> stops) {
  // The answer is valid UTF-8, and a broken stop string could match half of a character.
  for (std::string& stop : stops) stop = sanitizeUtf8(stop);
  return {Detokenizer(tokenizer, {.continuesText = !prompt.isChat}), stops};
}

}  // namespace

AnswerParser AnswerRules::apply(const LLMGenerationRequest::Request& /*request*/, const GenerationSettings& settings,
                                const Prompt& prompt, Job& job) const {
  if (!settings.ignoreEos.value_or(false)) job.endTokens = model_.endTokens;
  job.text = makeTextStream(model_.tokenizer, prompt, settings.stopStrings);
  job.thinking = makeThinkingBudget(model_.tokenizer, prompt, settings);
  return {};
}

}  // namespace reprise
