#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/cache.h"
#include "reprise/error.h"
#include "reprise/tools.h"

namespace reprise {

enum class FinishReason : uint8_t { kNotFinished, kEndId, kLength, kCancelled, kError, kStopWords };

struct LogprobEntry {
  int32_t tokenId = 0;
  float logprob = 0;  // the model's own, before bias, penalties and temperature
  std::string piece;  // the token's bytes, which may be part of a character
};

// The prompt as the model saw it. Both are empty for a prompt of token ids.
struct FormattedRequest {
  std::string formattedSystemPrompt;
  std::string formattedCompleteRequest;
};

struct RequestTiming {
  double queueSeconds = 0;
  double prefillSeconds = 0;     // from leaving the queue to the first token
  double generationSeconds = 0;  // from the first token to the last
  double promptSeconds = 0;      // formatting, tokenizing and hashing, which come before the queue
};

struct SpeculationReport {
  int64_t steps = 0;     // that verified a draft
  int64_t drafted = 0;   // tokens
  int64_t accepted = 0;  // of those
};

// How one request ended. After a cancel or an error, it holds what was generated until then.
struct GenerationResult {
  std::vector<int32_t> outputIds;                   // with the end token, or those of the stop string
  std::string outputText;                           // valid UTF-8, without either
  std::vector<std::vector<LogprobEntry>> logprobs;  // for each token, best first; empty unless asked for
  FinishReason finishReason = FinishReason::kNotFinished;
  int32_t inputTokenCount = 0;
  FormattedRequest formattedRequest;
  RequestTiming timing;
  CacheReport cache;
  std::optional<Error> error;  // with FinishReason::kError
  std::string reasoningText;
  std::vector<ToolCall> toolCalls;  // the complete ones
  SpeculationReport speculation;
};

// The fields of GenerationResult, each with an entry for every request of the batch.
struct LLMGenerationResponse {
  std::vector<std::vector<int32_t>> outputIds;
  std::vector<std::string> outputTexts;
  std::vector<std::vector<std::vector<LogprobEntry>>> logprobs;
  std::vector<FinishReason> finishReasons;
  std::vector<int32_t> inputTokenCounts;
  std::vector<FormattedRequest> formattedRequests;
  std::vector<RequestTiming> timings;
  std::vector<CacheReport> cacheReports;
  std::vector<std::optional<Error>> errors;
  std::vector<std::string> reasoningTexts;
  std::vector<std::vector<ToolCall>> toolCalls;
  std::vector<SpeculationReport> speculationReports;
};

// What a request has generated since the chunk before. The chunks add up to its result.
struct StreamChunk {
  std::vector<int32_t> tokenIds;
  std::string text;  // valid UTF-8; it lags the tokens while a character or a stop string may be under way
  std::vector<std::vector<LogprobEntry>> logprobs;
  FinishReason finishReason = FinishReason::kNotFinished;  // anything else marks the last chunk
  std::string reasoning;                                   // comes before `text`, and that before the calls
  std::vector<ToolCallDelta> toolCalls;
};

struct PrefillProgress {
  int32_t computedTokens = 0;  // with those that were reused
  int32_t promptTokens = 0;
};

}  // namespace reprise
