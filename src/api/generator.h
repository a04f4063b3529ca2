#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/opened_model.h"
#include "api/prefixes.h"
#include "engine/engine_metrics.h"
#include "media/decode.h"
#include "reprise/runtime.h"

namespace reprise {

class AnswerRules;
class Arrivals;
class Channel;
class Engine;
class HiddenMemo;
class Reply;
struct Job;

// What a server asks beyond the public request.
struct Serving {
  int choices = 1;                   // answers that differ only in their random numbers
  bool scorePrompt = false;          // see Reply::promptScore
  bool thinkAsTemplateSays = false;  // where the request says nothing of thinking
  std::function<void()> wake;        // see Channel
  std::string answerStart;           // see PromptOptions
  bool keepsHidden = false;          // see AnswerFeed
  int maxClipSeconds = MediaLimits().maxSeconds;
};

// Requests in, handles out: LLMInferenceRuntime without its loading. Any thread may call it.
class Generator {
 public:
  using Request = LLMGenerationRequest::Request;

  // Loads the weights, or refuses a plan that does not fit.
  Generator(OpenedModel model, const Backend& backend, const RuntimeConfig& config, const MemoryPlan& plan,
            const LoadProgress& progress = {});
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // `batch` gives the settings that the request leaves unset. A bad request's error is in its result.
  [[nodiscard]] RequestHandle submit(const Request& request, const GenerationSettings& batch = {});
  // None starts before all are queued, so that they compute a shared prefix once.
  [[nodiscard]] std::vector<RequestHandle> submitTogether(std::span<const Request* const> requests,
                                                          const GenerationSettings& batch);

  // A reply for each choice. A bad request throws, as ContextExceeded where the prompt is too long.
  [[nodiscard]] std::vector<std::unique_ptr<Reply>> serve(const Request& request, const GenerationSettings& defaults,
                                                          const Serving& serving);

  // The handle ends, with no tokens, once the prompt's state is pinned. Throws where it cannot even be queued.
  // Of the settings, only the salt and the adapter count.
  [[nodiscard]] RequestHandle save(const SystemPrompt& prompt, const GenerationSettings& settings);
  std::vector<SystemPromptKVCache> savedPrompts() const;
  bool release(const SystemPromptKVCache& saved);

  // See Executable::captureGraphs.
  bool captureGraphs();

  EngineMetrics metrics() const;

  // In alphabetical order.
  std::vector<std::string> adapterNames() const;

  const OpenedModel& model() const { return model_; }
  const MemoryPlan& plan() const { return plan_; }

 private:
  static RequestHandle handleOf(std::unique_ptr<Reply> reply);
  std::vector<std::unique_ptr<Reply>> add(Arrivals& arrivals, const Request& request, const GenerationSettings& batch,
                                          const Serving& serving) const;
  std::shared_ptr<Channel> addSaving(Arrivals& arrivals, const SystemPrompt& prompt, const Job& owner) const;
  void chooseState(const GenerationSettings& settings, Job& job) const;

  OpenedModel model_;
  MemoryPlan plan_;
  BlockReuseConfig reuse_;
  std::string stateDescription_;
  std::unique_ptr<AnswerRules> rules_;
  std::unique_ptr<HiddenMemo> hidden_;
  std::unique_ptr<Engine> engine_;
};

// Throws for a setting that is out of range, so that a command can refuse it before it loads a model.
void checkSettings(const GenerationSettings& settings);

}  // namespace reprise
