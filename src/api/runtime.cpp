#include "reprise/runtime.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "api/generator.h"
#include "api/prompt_limits.h"
#include "base/error.h"
#include "base/log.h"

namespace reprise {
namespace {

void append(LLMGenerationResponse& response, GenerationResult result) {
  response.outputIds.push_back(std::move(result.outputIds));
  response.outputTexts.push_back(std::move(result.outputText));
  response.logprobs.push_back(std::move(result.logprobs));
  response.finishReasons.push_back(result.finishReason);
  response.inputTokenCounts.push_back(result.inputTokenCount);
  response.formattedRequests.push_back(std::move(result.formattedRequest));
  response.timings.push_back(result.timing);
  response.cacheReports.push_back(std::move(result.cache));
  response.errors.push_back(std::move(result.error));
  response.reasoningTexts.push_back(std::move(result.reasoningText));
  response.toolCalls.push_back(std::move(result.toolCalls));
  response.speculationReports.push_back(result.speculation);
}

}  // namespace

LLMInferenceRuntime::LLMInferenceRuntime(const RuntimeConfig& config) {
  const std::unique_ptr<Backend> backend = makeBackend(config);
  OpenedModel model = openModel(config);
  const MemoryPlan plan = planMemory(model, *backend, config);
  generator_ = std::make_unique<Generator>(std::move(model), *backend, config, plan);
}

LLMInferenceRuntime::LLMInferenceRuntime(const std::string& modelDir, const std::string& multimodalDir,
                                         const std::unordered_map<std::string, std::string>& loraWeightsMap,
                                         Stream /*stream*/)
    : LLMInferenceRuntime(
          RuntimeConfig{.model = modelDir, .loraWeightsMap = loraWeightsMap, .multimodalDir = multimodalDir}) {}

LLMInferenceRuntime::LLMInferenceRuntime(LLMInferenceRuntime&& other) noexcept = default;
LLMInferenceRuntime& LLMInferenceRuntime::operator=(LLMInferenceRuntime&& other) noexcept = default;
LLMInferenceRuntime::~LLMInferenceRuntime() = default;

bool LLMInferenceRuntime::handleRequest(const LLMGenerationRequest& request, LLMGenerationResponse& response,
                                        Stream /*stream*/) {
  response = {};
  // A queued request holds a few pages of memory, so a long batch is fed in gradually. The window is wide enough to
  // keep the engine full while its oldest request gives a long answer. One with images holds megabytes.
  const size_t together = generator_->plan().limits.maxSequences;
  const size_t window = (generator_->model().encoders.vision ? 2 : 16) * together;
  std::deque<RequestHandle> handles;
  const auto collectOldest = [&] {
    append(response, handles.front().result());
    handles.pop_front();
  };
  std::vector<const LLMGenerationRequest::Request*> group;
  for (const LLMGenerationRequest::Request& one : request.requests) {
    group.push_back(&one);
    if (group.size() < together && &one != &request.requests.back()) continue;
    while (handles.size() + group.size() > window) collectOldest();
    for (RequestHandle& handle : generator_->submitTogether(group, request)) handles.push_back(std::move(handle));
    group.clear();
  }
  while (!handles.empty()) collectOldest();
  return std::ranges::count(response.finishReasons, FinishReason::kError) == 0;
}

RequestHandle LLMInferenceRuntime::submit(const LLMGenerationRequest::Request& request) {
  return generator_->submit(request);
}

bool LLMInferenceRuntime::genAndSaveSystemPromptKVCache(const std::string& prompt, const std::string& loraWeightsName,
                                                        Stream /*stream*/) {
  try {
    refuseFarTooLong(generator_->model().tokenizer, prompt, generator_->plan().limits.context);
    const GenerationResult result =
        generator_->save(templatedSystemPrompt(generator_->model(), prompt), {.loraWeightsName = loraWeightsName})
            .result();
    if (result.error) throw Error(*result.error);
    return true;
  } catch (const Error& error) {
    logWarning("the system prompt is not saved: {}", error.what());
    return false;
  }
}

std::vector<SystemPromptKVCache> LLMInferenceRuntime::listSystemPromptKVCaches() const {
  return generator_->savedPrompts();
}

bool LLMInferenceRuntime::releaseSystemPromptKVCache(const SystemPromptKVCache& saved) {
  return generator_->release(saved);
}

bool LLMInferenceRuntime::captureDecodingCUDAGraph(Stream /*stream*/) { return generator_->captureGraphs(); }

LLMPrefillMetrics LLMInferenceRuntime::getPrefillMetrics() const { return generator_->metrics().prefill; }

LLMGenerationMetrics LLMInferenceRuntime::getGenerationMetrics() const { return generator_->metrics().generation; }

MultimodalMetrics LLMInferenceRuntime::getMultimodalMetrics() const { return generator_->metrics().multimodal; }

}  // namespace reprise
