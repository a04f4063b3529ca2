#include "api/settings.h"

#include "base/error.h"
#include "base/system.h"

namespace reprise {
namespace {

// For models that suggest nothing. Small ones repeat themselves when greedy, and ramble at temperature 1.
constexpr float kDefaultTemperature = 0.7F;
constexpr int kDefaultTopK = 50;

// Every byte of the answer is matched against each stop string, on the thread that all requests share.
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 4096;

void checkStopStrings(const std::vector<std::string>& stops) {
  if (stops.size() > kMaxStopStrings) {
    fail(ErrorKind::kInvalidInput, "stop has {} strings, but may have {}.", stops.size(), kMaxStopStrings);
  }
  for (const std::string& stop : stops) {
    if (stop.size() <= kMaxStopBytes) continue;
    fail(ErrorKind::kInvalidInput, "stop has a string of {} bytes, but each may have {}.", stop.size(), kMaxStopBytes);
  }
}

}  // namespace

GenerationSettings withFallback(const GenerationSettings& given, const GenerationSettings& fallback) {
  GenerationSettings own = given;
  const auto fill = [&](auto... fields) { ((own.*fields = own.*fields ? own.*fields : fallback.*fields), ...); };
  using S = GenerationSettings;
  fill(&S::temperature, &S::topK, &S::topP, &S::minP, &S::repetitionPenalty, &S::presencePenalty, &S::frequencyPenalty,
       &S::samplingSeed, &S::maxGenerateLength, &S::numLogprobs, &S::ignoreEos, &S::applyChatTemplate,
       &S::addGenerationPrompt, &S::contextCacheLookupPolicy, &S::contextCacheCommitPolicy, &S::saveSystemPromptKVCache,
       &S::conversationId, &S::cacheSalt, &S::separateReasoning, &S::chatTemplateKwargs, &S::guidedDecoding,
       &S::loraWeightsName, &S::disableSpecDecode);
  // A request that gives itself a budget wants to think, whatever its batch says.
  if (!own.thinkingBudget) fill(&S::enableThinking, &S::thinkingBudget);
  if (own.stopStrings.empty()) own.stopStrings = fallback.stopStrings;
  if (own.logitBias.empty()) own.logitBias = fallback.logitBias;
  return own;
}

GenerationSettings withThinkingDecided(GenerationSettings settings) {
  if (!settings.enableThinking) settings.enableThinking = settings.thinkingBudget.has_value();
  return settings;
}

Job startJob(const GenerationSettings& settings, const SamplingDefaults& model) {
  Job job;
  job.sampling = {
      .logitBias = {settings.logitBias.begin(), settings.logitBias.end()},
      .repetitionPenalty = settings.repetitionPenalty.value_or(model.repetitionPenalty.value_or(1)),
      .presencePenalty = settings.presencePenalty.value_or(0),
      .frequencyPenalty = settings.frequencyPenalty.value_or(0),
      .temperature = settings.temperature.value_or(model.temperature.value_or(kDefaultTemperature)),
      .topK = settings.topK.value_or(model.topK.value_or(kDefaultTopK)),
      .topP = settings.topP.value_or(model.topP.value_or(1)),
      .minP = settings.minP.value_or(model.minP.value_or(0)),
      .seed = settings.samplingSeed ? *settings.samplingSeed : freshSeed(),
      .numLogprobs = settings.numLogprobs.value_or(0),
  };
  job.maxTokens = settings.maxGenerateLength.value_or(job.maxTokens);
  job.cache.lookup = settings.contextCacheLookupPolicy.value_or(job.cache.lookup);
  job.cache.commit = settings.contextCacheCommitPolicy.value_or(job.cache.commit);
  job.cache.conversationId = settings.conversationId.value_or("");
  job.speculates = !settings.disableSpecDecode.value_or(false);
  checkJobSettings(job);
  checkStopStrings(settings.stopStrings);
  if (settings.thinkingBudget.value_or(0) < 0) {
    fail(ErrorKind::kInvalidInput, "thinking_budget is {}, but must be at least 0.", *settings.thinkingBudget);
  }
  return job;
}

}  // namespace reprise
