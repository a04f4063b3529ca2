#include "cli/answer.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "api/report_json.h"
#include "base/enum_names.h"
#include "base/numbers.h"
#include "base/words.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/json_lines.h"

namespace reprise::cli {
namespace {

// A step at a time, since a tree of them all would take several times the memory of their text.
void appendLogprobs(const std::vector<std::vector<LogprobEntry>>& steps, std::string& text) {
  for (const auto& step : steps) {
    Json best = Json::array();
    for (const LogprobEntry& entry : step) {
      best.push_back({{"token_id", entry.tokenId},
                      {"token", entry.piece},
                      {"bytes", std::vector<uint8_t>(entry.piece.begin(), entry.piece.end())},
                      {"logprob", entry.logprob}});
    }
    if (&step != steps.data()) text += ',';
    text += toJsonLine(best);
  }
}

Json callsToJson(const std::vector<ToolCall>& calls) {
  Json list = Json::array();
  for (const ToolCall& call : calls) {
    list.push_back(
        {{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
  }
  return list;
}

std::string describeReuse(const CacheReport& cache) {
  if (cache.reusedTokens == 0) return "";
  return fmt::format(", {} reused{} and the rest", withCommas(cache.reusedTokens),
                     cache.source == CacheReport::Source::kDisk ? " from disk" : "");
}

std::string describeDrafts(const SpeculationReport& speculation) {
  if (speculation.drafted == 0) return "";
  return fmt::format(", {} of {} drafted accepted", withCommas(speculation.accepted), withCommas(speculation.drafted));
}

std::string describeSpeed(int64_t tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? fmt::format(" at {:.1f} tokens/s", static_cast<double>(tokens) / seconds) : "";
}

}  // namespace

Message textMessage(std::string role, std::string text) { return {std::move(role), {{"text", std::move(text)}}}; }

GenerationResult streamAnswer(RequestHandle request, Echo echo) {
  ProgressBar bar("Reading the prompt", ProgressBar::Unit::kCount);
  bool started = false;
  StreamChunk chunk;
  while (chunk.finishReason == FinishReason::kNotFinished) {
    if (interrupted()) request.cancel();
    chunk = request.next(std::chrono::milliseconds(50));
    if (!started) {
      const PrefillProgress progress = request.prefillProgress();
      started = !chunk.tokenIds.empty();
      started ? bar.clear() : bar.update(progress.computedTokens, progress.promptTokens);
    }
    if (echo == Echo::kText && !chunk.text.empty()) print(chunk.text);
  }
  GenerationResult result = request.result();
  const bool failedAtOnce = result.error && result.outputText.empty();
  if (echo == Echo::kText && !failedAtOnce) print("\n");
  return result;
}

void reportAnswer(const GenerationResult& result, int context) {
  const int64_t generated = std::ssize(result.outputIds);
  if (result.finishReason == FinishReason::kLength && result.inputTokenCount + generated >= context) {
    printNote(fmt::format("note: the answer stops here because the context of {} is full. --context raises it.",
                          counted(context, "token")));
  }
  if (generated == 0) return;
  // The first token comes from the prefill.
  printStatus(fmt::format(
      "[prompt: {}{}{}; answer: {}{}{}]", counted(result.inputTokenCount, "token"), describeReuse(result.cache),
      describeSpeed(result.cache.computedTokens, result.timing.prefillSeconds), counted(generated, "token"),
      describeSpeed(generated - 1, result.timing.generationSeconds), describeDrafts(result.speculation)));
}

std::string responseToJson(const GenerationResult& result, std::string_view messages, size_t requestIndex,
                           size_t batchIndex, bool withTiming) {
  Json response = {{"request_idx", requestIndex},
                   {"batch_idx", batchIndex},
                   {"output_text", result.outputText},
                   {"finish_reason", enumName(result.finishReason)},
                   {"formatted_system_prompt", result.formattedRequest.formattedSystemPrompt},
                   {"formatted_complete_request", result.formattedRequest.formattedCompleteRequest},
                   {"prompt_tokens", result.inputTokenCount},
                   {"output_token_ids", result.outputIds},
                   {"cache", cacheToJson(result.cache)},
                   {"speculation", speculationToJson(result.speculation)}};
  if (!result.reasoningText.empty()) response["reasoning_content"] = result.reasoningText;
  if (!result.toolCalls.empty()) response["tool_calls"] = callsToJson(result.toolCalls);
  if (withTiming) response.update(timingToJson(result.timing));
  if (result.error) response["error"] = result.error->what();
  std::string text = toJsonLine(response);
  text.pop_back();
  text += R"(,"logprobs":[)";
  appendLogprobs(result.logprobs, text);
  text += R"(],"messages":)";
  text.reserve(text.size() + messages.size() + 1);
  text.append(messages).push_back('}');
  return text;
}

}  // namespace reprise::cli
