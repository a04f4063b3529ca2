#pragma once

#include <span>
#include <string_view>

#include "reprise/request.h"
#include "text/tokenizer.h"

// Formatting and tokenizing megabytes takes seconds, and fifty times their size. These refuse before that.
namespace reprise {

// Throws ContextExceeded for a text above 1 MiB whose start already has twice the context's tokens.
void refuseFarTooLong(const Tokenizer& tokenizer, std::string_view text, int context);
// The same for each text that a template is sure to keep. It may drop an assistant's thoughts.
void refuseFarTooLong(const Tokenizer& tokenizer, std::span<const Message> messages, int context);

// Throws for too many messages, or parts and calls in them.
void checkMessageCount(std::span<const Message> messages);
// The same for a list of any of them that has not been read yet.
void checkMessageCount(size_t count);

}  // namespace reprise
