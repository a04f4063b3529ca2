#pragma once

#include <memory>

#include "api/opened_model.h"
#include "reprise/runtime.h"

namespace reprise {

class Engine;

// Requests in, handles out: LLMInferenceRuntime without its loading. Any thread may call it.
class Generator {
 public:
  // Loads the weights, or refuses a plan that does not fit.
  Generator(OpenedModel model, const Backend& backend, const MemoryPlan& plan, const LoadProgress& progress = {});
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // `batch` gives the settings that the request leaves unset. A bad request's error is in its result.
  [[nodiscard]] RequestHandle submit(const LLMGenerationRequest::Request& request,
                                     const GenerationSettings& batch = {});

  LLMPrefillMetrics prefillMetrics() const;
  LLMGenerationMetrics generationMetrics() const;

  const OpenedModel& model() const { return model_; }
  const MemoryPlan& plan() const { return plan_; }

 private:
  OpenedModel model_;
  MemoryPlan plan_;
  std::unique_ptr<Engine> engine_;
};

// Throws for a setting that is out of range, so that a command can refuse it before it loads a model.
void checkSettings(const GenerationSettings& settings);

}  // namespace reprise
