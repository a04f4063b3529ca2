#include "server/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "base/enum_names.h"
#include "base/system.h"

namespace reprise::server {
namespace {

using prometheus::MetricType;

prometheus::Family<prometheus::Counter>& addCounters(prometheus::Registry& registry, const char* name,
                                                     const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

prometheus::Histogram& addSeconds(prometheus::Registry& registry, const char* name, const char* help) {
  const std::vector<double> bounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                      1,     2.5,    5,     10,   25,    50,   100, 250};
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, bounds);
}

// A number that another keeps, as it is now.
template <class Number>
prometheus::MetricFamily reading(MetricType type, const char* name, const char* help, Number value) {
  prometheus::ClientMetric metric;
  metric.counter.value = metric.gauge.value = static_cast<double>(value);
  return {name, help, type, {metric}};
}

std::vector<prometheus::MetricFamily> readingsOf(const EngineMetrics& engine, size_t connections,
                                                 const AudioMetrics& audio) {
  constexpr MetricType kCounter = MetricType::Counter;
  constexpr MetricType kGauge = MetricType::Gauge;
  const auto& [prefill, generation, cache] = std::tie(engine.prefill, engine.generation, engine.cache);
  return {
      reading(kCounter, "reprise_prompt_tokens_reused_total", "Prompt tokens from the cache", prefill.reusedTokens),
      reading(kCounter, "reprise_prompt_tokens_computed_total", "Prompt tokens computed", prefill.computedTokens),
      reading(kCounter, "reprise_generated_tokens_total", "Tokens generated", generation.generatedTokens),
      reading(kCounter, "reprise_prefill_seconds_total", "Time spent on prompts", prefill.seconds),
      reading(kCounter, "reprise_generation_seconds_total", "Time spent on answers", generation.seconds),
      reading(kCounter, "reprise_preemptions_total", "Times that a request gave up its pages", generation.preemptions),
      reading(kCounter, "reprise_images_total", "Images in prompts", engine.multimodal.totalImages),
      reading(kCounter, "reprise_images_encoded_total", "Those that were not cached", engine.multimodal.encodedImages),
      reading(kCounter, "reprise_audio_clips_total", "Clips in prompts", engine.multimodal.totalAudios),
      reading(kGauge, "reprise_audio_requests", "Transcriptions and speeches, running or waiting", audio.requests),
      reading(kCounter, "reprise_transcribed_seconds_total", "Audio transcribed", audio.transcribedSeconds),
      reading(kCounter, "reprise_spoken_seconds_total", "Audio spoken", audio.spokenSeconds),
      reading(kGauge, "reprise_requests_running", "Requests in the batch", engine.running),
      reading(kGauge, "reprise_requests_waiting", "Requests in the queue", engine.waiting),
      reading(kGauge, "reprise_cache_held_bytes", "State of running requests and saved prompts", cache.heldBytes),
      reading(kGauge, "reprise_cache_cached_bytes", "State kept for reuse", cache.cachedBytes),
      reading(kGauge, "reprise_cache_capacity_bytes", "Room for state", cache.capacityBytes),
      reading(kGauge, "reprise_http_connections", "Open connections", connections),
      reading(kGauge, "process_resident_memory_bytes", "Resident memory", residentBytes()),
  };
}

// As in vLLM, state that is only kept for reuse counts as free, and the "percentage" runs from 0 to 1.
std::array<prometheus::MetricFamily, 3> vllmReadingsOf(const EngineMetrics& engine) {
  const double usage = static_cast<double>(engine.cache.heldBytes) /
                       static_cast<double>(std::max<uint64_t>(engine.cache.capacityBytes, 1));
  return {reading(MetricType::Gauge, "vllm:num_requests_running", "Requests in the batch", engine.running),
          reading(MetricType::Gauge, "vllm:num_requests_waiting", "Requests in the queue", engine.waiting),
          reading(MetricType::Gauge, "vllm:kv_cache_usage_perc", "Share of the cache in use, from 0 to 1", usage)};
}

}  // namespace

Metrics::Metrics(std::string modelName)
    : modelName_(std::move(modelName)),
      responses_(addCounters(registry_, "reprise_http_responses_total", "Responses, by route and status")),
      answers_(addCounters(registry_, "reprise_answers_total", "Answers that reached their end, by its reason")),
      lookups_(addCounters(registry_, "reprise_cache_lookups_total", "Those answers, by where their prefix lay")),
      draftSteps_(addCounters(registry_, "reprise_draft_steps_total", "Steps that verified a draft").Add({})),
      drafted_(addCounters(registry_, "reprise_draft_tokens_total", "Tokens drafted").Add({})),
      accepted_(addCounters(registry_, "reprise_draft_tokens_accepted_total", "Drafted tokens accepted").Add({})),
      queueSeconds_(addSeconds(registry_, "reprise_queue_seconds", "Wait for a place in the batch")),
      firstTokenSeconds_(addSeconds(registry_, "reprise_time_to_first_token_seconds", "With the wait in the queue")),
      tokenSeconds_(addSeconds(registry_, "reprise_time_per_token_seconds", "An answer's mean, after its first token")),
      answerSeconds_(addSeconds(registry_, "reprise_answer_seconds", "From a request to its last token")) {}

void Metrics::countResponse(std::string_view route, int status) {
  responses_.Add({{"route", std::string(route.empty() ? "other" : route)}, {"status", std::to_string(status)}})
      .Increment();
}

void Metrics::countResult(const GenerationResult& result) {
  constexpr std::array kReasons = {"none", "end", "length", "cancelled", "error", "stop"};
  answers_.Add({{"reason", kReasons[static_cast<size_t>(result.finishReason)]}}).Increment();
  lookups_.Add({{"source", std::string(enumName(result.cache.source))}}).Increment();
  draftSteps_.Increment(static_cast<double>(result.speculation.steps));
  drafted_.Increment(static_cast<double>(result.speculation.drafted));
  accepted_.Increment(static_cast<double>(result.speculation.accepted));

  const size_t tokens = result.outputIds.size();
  if (tokens == 0) return;
  const RequestTiming& timing = result.timing;
  const double toFirstToken = timing.promptSeconds + timing.queueSeconds + timing.prefillSeconds;
  queueSeconds_.Observe(timing.queueSeconds);
  firstTokenSeconds_.Observe(toFirstToken);
  answerSeconds_.Observe(toFirstToken + timing.generationSeconds);
  if (tokens > 1) tokenSeconds_.Observe(timing.generationSeconds / static_cast<double>(tokens - 1));
}

std::string Metrics::render(const EngineMetrics& engine, size_t connections, const AudioMetrics& audio) const {
  std::vector<prometheus::MetricFamily> families = readingsOf(engine, connections, audio);
  for (prometheus::MetricFamily& family : vllmReadingsOf(engine)) {
    family.metric.front().label = {{"model_name", modelName_}};
    families.push_back(std::move(family));
  }
  for (prometheus::MetricFamily& family : registry_.Collect()) families.push_back(std::move(family));
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace reprise::server
