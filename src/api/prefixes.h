#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/opened_model.h"
#include "api/prompt.h"
#include "cache/cache_request.h"

namespace reprise {

// Finds where later prompts will leave this one, by formatting such prompts: another user's under the same system
// prompt, one with its last message edited, and the next turn. So it needs to know nothing of the template.
void markSharedPrefixes(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                        const GenerationSettings& settings, const Prompt& prompt, CacheRequestOptions& options);

struct SystemPrompt {
  std::string text;
  std::vector<int32_t> tokens;
  size_t firmTokens = 0;  // the first ones, which the text that follows cannot change
};

// For text that the template has already written.
SystemPrompt templatedSystemPrompt(const OpenedModel& model, const std::string& text);

// The part of `prompt` that its opening system message makes, if it has one.
std::optional<SystemPrompt> systemPromptOf(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                                           const GenerationSettings& settings, const Prompt& prompt);

}  // namespace reprise
