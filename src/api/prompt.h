#pragma once

#include <cstdint>
#include <vector>

#include "api/opened_model.h"
#include "reprise/request.h"
#include "reprise/response.h"

namespace reprise {

struct Prompt {
  std::vector<int32_t> tokens;
  FormattedRequest formatted;
  bool isChat = false;           // the answer is a turn of its own, and does not go on from the prompt's text
  std::vector<ByteRange> plain;  // of a chat: the bytes of its text that came from the request
  bool mayThink = true;          // false where the template was told that thinking is off
};

// Formats and tokenizes whichever kind of prompt the request has. `settings` are the request's, with its batch's.
// Thinking that they leave open is left to the template.
Prompt makePrompt(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                  const GenerationSettings& settings);

// Those of its template, if it has one.
const ChatHabits& habitsOf(const OpenedModel& model);

}  // namespace reprise
