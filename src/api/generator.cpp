#include "api/generator.h"

#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "api/prompt.h"
#include "api/request_state.h"
#include "api/settings.h"
#include "base/utf8.h"
#include "engine/current_error.h"
#include "engine/engine.h"

namespace reprise {
namespace {

TextStream makeTextStream(const Tokenizer& tokenizer, const Prompt& prompt, std::vector<std::string> stops) {
  // The answer is valid UTF-8, and a broken stop string could match half of a character.
  for (std::string& stop : stops) stop = sanitizeUtf8(stop);
  return {Detokenizer(tokenizer, {.continuesText = !prompt.isChat}), stops};
}

}  // namespace

Generator::Generator(OpenedModel model, const Backend& backend, const MemoryPlan& plan, const LoadProgress& progress)
    : model_(std::move(model)),
      plan_(plan),
      engine_(std::make_unique<Engine>(bindModel(model_, backend, plan, progress), plan.limits, plan.prefillChunk,
                                       model_.facts.vocabularySize)) {}

Generator::~Generator() = default;

RequestHandle Generator::submit(const LLMGenerationRequest::Request& request, const GenerationSettings& batch) {
  auto state = std::make_unique<RequestHandle::State>(model_.tokenizer);
  try {
    const GenerationSettings settings = withFallback(request, batch);
    Job job = startJob(settings, model_.facts.sampling);
    Prompt prompt = makePrompt(model_, request, settings);
    if (!settings.ignoreEos.value_or(false)) job.endTokens = model_.endTokens;
    job.text = makeTextStream(model_.tokenizer, prompt, settings.stopStrings);
    job.thinking = makeThinkingBudget(model_.tokenizer, prompt, settings);
    job.prompt = std::move(prompt.tokens);
    state->formatted = std::move(prompt.formatted);
    state->promptTokens = static_cast<int32_t>(job.prompt.size());
    state->channel = engine_->submit(std::move(job));
  } catch (const std::exception&) {
    state->channel = std::make_shared<Channel>(Channel::Mark{}, 0);
    state->channel->finish({FinishReason::kError, currentError()}, "");
  }
  return RequestHandle(std::move(state));
}

LLMPrefillMetrics Generator::prefillMetrics() const { return engine_->metrics().prefill; }

LLMGenerationMetrics Generator::generationMetrics() const { return engine_->metrics().generation; }

void checkSettings(const GenerationSettings& settings) { startJob(settings, {}); }

}  // namespace reprise
