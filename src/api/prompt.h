#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "api/opened_model.h"
#include "api/prompt_media.h"
#include "media/decode.h"
#include "reprise/request.h"
#include "reprise/response.h"

namespace reprise {

struct Prompt {
  std::vector<int32_t> tokens;
  FormattedRequest formatted;
  bool isChat = false;           // the answer is a turn of its own, and does not go on from the prompt's text
  std::vector<ByteRange> plain;  // of a chat: the bytes of its text that came from the request
  bool mayThink = true;          // false where the template was told that thinking is off
  PromptMedia media;             // empty for a request with nothing but text
  Attachments attachments;
};

struct PromptOptions {
  int context = std::numeric_limits<int>::max();  // only lets it refuse early what is far too long
  // Plain text after the messages and the generation prompt, for the answer to go on from.
  std::string_view answerStart;
  int maxClipSeconds = MediaLimits().maxSeconds;
  bool mustFit = false;  // otherwise text of any length is tokenized, to be counted
};

// Formats and tokenizes whichever kind of prompt the request has. `settings` are the request's, with its batch's.
// Thinking that they leave open is left to the template. It reads the files of images and audio, and transcribes.
Prompt makePrompt(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                  const GenerationSettings& settings, const PromptOptions& options = {});

// The same for messages as PromptMedia has them, or for a start of those.
Prompt formatPrompt(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                    const GenerationSettings& settings, AttachmentList attachments, const PromptOptions& options = {});

// Those of its template, if it has one.
const ChatHabits& habitsOf(const OpenedModel& model);

}  // namespace reprise
