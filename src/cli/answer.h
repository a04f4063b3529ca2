#pragma once

#include <string>

#include "api/generator.h"
#include "formats/json.h"

#include <string_view>

namespace reprise::cli {

Message textMessage(std::string role, std::string text);

enum class Echo { kText, kNothing };

// Follows a request to its end, with a bar for a long prefill. A signal cancels it, and is left pending: the caller
// holds a DeferInterrupts.
GenerationResult streamAnswer(RequestHandle request, Echo echo);

// Says where the context cut an answer short, and gives the closing line with the speed and the reused tokens.
void reportAnswer(const GenerationResult& result, int context);

// One entry of a batch's output, as a line of JSON.
// `messages` is JSON already.
std::string responseToJson(const GenerationResult& result, std::string_view messages, size_t requestIndex,
                           size_t batchIndex, bool withTiming);

}  // namespace reprise::cli
