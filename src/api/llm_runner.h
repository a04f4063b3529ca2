#pragma once

#include <optional>
#include <string>

#include "reprise/pipeline.h"
#include "reprise/request.h"

namespace reprise {
class Generator;
}

namespace reprise::pipeline {

// A conversation in, its answer out, by the engine that LLMInferenceRuntime has.
Runner llmRunner();

// What a stage's `config` says.
struct LlmDefaults {
  GenerationSettings settings;
  std::optional<std::string> system;
};

// A stage's engine, for others to send requests to. They run together with the stage's own, and share its cache.
struct SharedLlm {
  Generator* generator = nullptr;  // lives as long as the pipeline
  LlmDefaults defaults;
};

// That of the first llm stage. Its generator is null where there is none.
SharedLlm sharedLlmOf(const Pipeline& pipeline);

}  // namespace reprise::pipeline
