#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "reprise/cache.h"
#include "reprise/config.h"
#include "reprise/error.h"
#include "reprise/metrics.h"
#include "reprise/request.h"
#include "reprise/response.h"

namespace reprise {

// A device's stream. The CPU ignores it.
using Stream = void*;

class Generator;

// A request under way. Any thread may call it, it may outlive its runtime, and destroying it cancels the request.
class RequestHandle {
 public:
  RequestHandle(RequestHandle&& other) noexcept;
  RequestHandle& operator=(RequestHandle&& other) noexcept;
  ~RequestHandle();

  // Waits for new tokens or the end. Past the end it gives empty chunks with the finish reason.
  StreamChunk next();
  // The same, but gives an empty chunk once the time is up.
  StreamChunk next(std::chrono::milliseconds timeout);

  // Waits for the end, and gives the whole answer whatever `next` has taken.
  GenerationResult result() const;

  // Returns at once. The request ends with the step that is running.
  void cancel();

  bool finished() const;
  PrefillProgress prefillProgress() const;

 private:
  friend class Generator;
  struct State;
  explicit RequestHandle(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// A loaded model that answers requests. Any number of threads may call it, and their requests run together.
class LLMInferenceRuntime {
 public:
  // Both constructors download the model if need be, and throw Error on failure.
  explicit LLMInferenceRuntime(const RuntimeConfig& config);
  // An empty `multimodalDir` means the model's own encoders, if any.
  explicit LLMInferenceRuntime(const std::string& modelDir, const std::string& multimodalDir = {},
                               const std::unordered_map<std::string, std::string>& loraWeightsMap = {},
                               Stream stream = nullptr);
  LLMInferenceRuntime(LLMInferenceRuntime&& other) noexcept;
  LLMInferenceRuntime& operator=(LLMInferenceRuntime&& other) noexcept;
  // Cancels the requests that have not ended, and finishes the context cache's writes to disk.
  ~LLMInferenceRuntime();

  // Runs a batch to its end. False means that `response.errors` holds at least one; the other requests still ran.
  bool handleRequest(const LLMGenerationRequest& request, LLMGenerationResponse& response, Stream stream = nullptr);

  // Queues a request. A bad one does not throw: its handle has ended, with the error in its result.
  [[nodiscard]] RequestHandle submit(const LLMGenerationRequest::Request& request);

  // Computes a system prompt, which is already templated, and pins its state in the context cache. Saving it again does
  // nothing. On failure it logs the cause and returns false. The state serves requests with that adapter.
  bool genAndSaveSystemPromptKVCache(const std::string& prompt, const std::string& loraWeightsName = {},
                                     Stream stream = nullptr);
  // Those that this runtime has saved, the oldest first.
  std::vector<SystemPromptKVCache> listSystemPromptKVCaches() const;
  // Leaves the state to ordinary eviction. False if it is not saved.
  bool releaseSystemPromptKVCache(const SystemPromptKVCache& saved);

  // Captures the decode graphs now. False where there are none, and decoding works all the same.
  bool captureDecodingCUDAGraph(Stream stream = nullptr);

  LLMPrefillMetrics getPrefillMetrics() const;
  LLMGenerationMetrics getGenerationMetrics() const;
  MultimodalMetrics getMultimodalMetrics() const;

 private:
  std::unique_ptr<Generator> generator_;
};

}  // namespace reprise
