#pragma once

#include "formats/json.h"
#include "text/chat_habits.h"
#include "text/tokenizer.h"
#include "text/tools/call_format.h"

namespace reprise {

// The template's own, or else one in which fitChat writes the calls.
const CallFormat& callFormatOf(const ChatHabits& habits, const Tokenizer& tokenizer);

// Rewrites a chat so that a template with these habits shows all of it. What a message becomes depends only on those
// before it, so a longer chat keeps the shorter one's start. `tools` is a list, and becomes null where the template is
// not to be given it.
void fitChat(const ChatHabits& habits, const CallFormat& format, Json& messages, Json& tools);

}  // namespace reprise
