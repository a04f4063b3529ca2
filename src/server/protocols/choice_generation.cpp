#include "server/protocols/choice_generation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise::server {
namespace {

std::string_view finishReasonOf(Ending ending) {
  if (ending == Ending::kLength) return "length";
  return ending == Ending::kToolCalls ? "tool_calls" : "stop";
}

}  // namespace

ChoiceGeneration::ChoiceGeneration(const Service& service, const Inquiry& inquiry, Replies replies,
                                   const Envelope& envelope)
    : Generation(service, Dialect::kOpenAi, inquiry, std::move(replies)),
      envelope_(envelope),
      head_(object({{"id", newId(envelope.idPrefix)},
                    {"object", inquiry.streams ? envelope.chunkType : envelope.wholeType},
                    {"created", unixSeconds()},
                    {"model", inquiry.model}})),
      wholeChoices_(choices().size()) {}

void ChoiceGeneration::put(size_t index, JsonText::Members members, bool last, bool cutShort) {
  const Choice& choice = choices()[index];
  const std::string_view reason =
      last ? finishReasonOf(envelope_.dropsAnswers || cutShort ? Ending::kLength : choice.ending()) : "";
  JsonText written = object({{"index", index}}).with(members).with("finish_reason", nullIfEmpty(reason));
  if (!streams()) {
    wholeChoices_[index] = choices().size() > 1 ? withReports(std::move(written), *choice.result) : std::move(written);
    return;
  }
  JsonText chunk =
      JsonText(head_).with({{"choices", list({written})}, {"usage", envelope_.streamsUsage ? nullptr : JsonText()}});
  send((last ? withReports(std::move(chunk), *choice.result) : std::move(chunk)).text());
}

JsonText ChoiceGeneration::end() {
  JsonText whole =
      withReports(JsonText(head_).with({{"choices", streams() ? list() : list(wholeChoices_)}, {"usage", usage()}}),
                  *choices().front().result);
  if (envelope_.streamsUsage) send(whole.text());
  send("[DONE]");
  return whole;
}

void ChoiceGeneration::sendFailure(const Failure& failure) {
  send(errorBody(Dialect::kOpenAi, failure).text());
  send("[DONE]");
}

JsonText ChoiceGeneration::usage() const {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t answer = 0;
  int64_t reasoning = 0;
  for (size_t index = 0; index < choices().size(); ++index) {
    const GenerationResult& result = *choices()[index].result;
    if (!envelope_.dropsAnswers) answer += std::ssize(result.outputIds);
    reasoning += reasoningTokens(result);
    // A prompt counts once. Its later choices only reuse what the first computed.
    if (index % envelope_.choicesPerPrompt != 0) continue;
    prompt += result.inputTokenCount;
    cached += result.cache.reusedTokens;
  }
  return object({{"prompt_tokens", prompt},
                 {"completion_tokens", answer},
                 {"total_tokens", prompt + answer},
                 {"prompt_tokens_details", object({{"cached_tokens", cached}})},
                 {"completion_tokens_details", object({{"reasoning_tokens", reasoning}})}});
}

int64_t maxLogprobs(const Service& service) {
  // Each takes some 300 bytes until it is sent, which fits in what is set aside for this many bytes of body.
  constexpr uint64_t kBodyBytesEach = 16;
  return static_cast<int64_t>(service.maxBodyBytes / kBodyBytesEach);
}

void boundAnswers(const Service& service, int64_t answers, GenerationSettings& settings) {
  uint64_t bytes = settings.logitBias.size() * sizeof(std::pair<int32_t, float>);
  if (settings.conversationId) bytes += settings.conversationId->size();
  for (const std::string& stop : settings.stopStrings) bytes += stop.size();
  if (bytes * answers > service.maxBodyBytes) {
    fail(ErrorKind::kInvalidInput,
         "the request has {} of stop, logit_bias and conversation_id for each of {} answers, but all may have {}. "
         "Shorten it or lower n.",
         formatBytes(bytes), answers, formatBytes(service.maxBodyBytes));
  }
  if (!settings.numLogprobs) return;
  const int64_t most = std::max<int64_t>(maxLogprobs(service) / (answers * (*settings.numLogprobs + 1)), 1);
  settings.maxGenerateLength =
      std::min(most, settings.maxGenerateLength.value_or(service.defaults.maxGenerateLength.value_or(most)));
}

int readChoices(const Body& body) { return static_cast<int>(body["n"].within(1, kMaxChoices).value_or(1)); }

bool readStreamsUsage(const Body& body) { return body["stream_options"]["include_usage"].get<bool>().value_or(false); }

}  // namespace reprise::server
