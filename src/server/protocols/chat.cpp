#include "server/protocols/chat.h"

#include <algorithm>
#include <span>
#include <utility>

#include "api/request_json.h"
#include "server/protocols/chat_audio.h"
#include "server/protocols/choice_generation.h"
#include "server/protocols/content.h"
#include "server/protocols/hearing.h"
#include "server/protocols/routes.h"
#include "server/protocols/token_aligner.h"

namespace reprise::server {
namespace {

Message readMessage(const Service& service, const JsonField& field) {
  const JsonField role = field["role"];
  Message message{.role = role.is("function") ? "tool" : role.as<std::string>()};
  // Templates write a role into the prompt as it stands, or drop a message whose role they do not know.
  if (!role.is("system") && !role.is("developer") && !role.is("user") && !role.is("assistant") &&
      message.role != "tool") {
    role.refuse("system, developer, user, assistant or tool");
  }
  addContent(service, field["content"], message);
  const auto isBlank = [](const Message::MessageContent& part) { return part.type == "text" && part.content.empty(); };
  if (role.is("assistant") && field["audio"].given() && std::ranges::all_of(message.contents, isBlank)) {
    message.contents = {{"text", transcriptOf(service, field["audio"])}};
  }
  const JsonField reasoning = field[field["reasoning_content"].given() ? "reasoning_content" : "reasoning"];
  if (reasoning.isString()) message.reasoning = reasoning.as<std::string>();
  for (const JsonField& call : field["tool_calls"].items()) message.toolCalls.push_back(readToolCall(call));
  if (field["function_call"].given()) message.toolCalls.push_back(readToolCall(field["function_call"]));
  message.toolCallId = field["tool_call_id"].get<std::string>().value_or("");
  return message;
}

JsonText scoreOf(std::string_view bytes, float logprob) {
  const std::span values(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  return object({{"token", bytes}, {"logprob", finiteLogprob(logprob)}, {"bytes", list(values)}});
}

// Only a call's first piece has its id, type and name.
JsonText callOf(const ToolCall& call) {
  return object({{"id", unlessEmpty(call.id)},
                 {"type", call.name.empty() ? JsonText() : "function"},
                 {"function", object({{"name", unlessEmpty(call.name)}, {"arguments", call.arguments}})}});
}

// Clients know thoughts by one name or the other.
JsonText withThoughtsAndCalls(JsonText message, std::string_view thoughts, const std::vector<JsonText>& calls) {
  return std::move(message).with({{"reasoning_content", unlessEmpty(thoughts)},
                                  {"reasoning", unlessEmpty(thoughts)},
                                  {"tool_calls", calls.empty() ? JsonText() : list(calls)}});
}

class ChatGeneration final : public ChoiceGeneration {
 public:
  ChatGeneration(const Service& service, const Inquiry& inquiry, Replies replies, const Envelope& envelope,
                 std::optional<size_t> topLogprobs, const std::optional<AudioOrder>& audio, const Wake& wake)
      : ChoiceGeneration(service, inquiry, std::move(replies), envelope),
        topLogprobs_(topLogprobs.value_or(0)),
        greeted_(choices().size()) {
    const DecodeOptions options{.continuesText = !inquiry.request.addGenerationPrompt.value_or(true)};
    const std::vector<int32_t>& endTokens = service.generator().model().endTokens;
    if (topLogprobs) aligners_.assign(choices().size(), {tokenizer(), endTokens, options, TokenAligner::Unit::kBytes});
    for (size_t index = 0; audio && index < choices().size(); ++index) {
      spoken_.push_back(
          {std::make_unique<AnswerAudio>(*service.narrator, *audio, *choices()[index].reply, streams(), wake)});
    }
  }

 private:
  // A spoken choice has its text as the transcript of its audio, and ends only with that.
  struct Spoken {
    std::unique_ptr<AnswerAudio> audio;  // null once it has ended
    JsonText logprobs;
  };

  void take(size_t index, const StreamChunk& chunk) override {
    const std::vector<JsonText> scores = scoresOf(index, chunk);
    const JsonText logprobs = aligners_.empty() ? nullptr : object({{"content", list(scores)}, {"refusal", nullptr}});
    if (!streams()) {
      if (spoken_.empty()) return putMessage(index, logprobs, {});
      spoken_[index].logprobs = logprobs;
      return;
    }
    greet(index);
    std::vector<JsonText> calls;
    for (const ToolCallDelta& delta : chunk.toolCalls) {
      if (delta.part.name.empty() && delta.part.arguments.empty()) continue;
      calls.push_back(callOf(delta.part).with("index", delta.index));
    }
    if (!chunk.text.empty() || !chunk.reasoning.empty() || !calls.empty() || !scores.empty()) {
      const JsonText said = spoken_.empty() ? object({{"content", unlessEmpty(chunk.text)}})
                                            : object({{"audio", spoken_[index].audio->transcript(chunk.text)}});
      put(index, {{"delta", withThoughtsAndCalls(said, chunk.reasoning, calls)}, {"logprobs", logprobs}}, false);
    }
    if (choices()[index].result && spoken_.empty()) put(index, {{"delta", object()}}, true);
  }

  bool pullRest() override {
    for (size_t index = 0; index < spoken_.size(); ++index) {
      auto& [audio, logprobs] = spoken_[index];
      if (!audio) continue;
      putAudio(index, audio->pull());
      if (!audio->over() || !choices()[index].result) continue;
      const bool cutShort = audio->cutShort();
      const JsonText last = std::exchange(audio, nullptr)->close(choices()[index].result->outputText);
      if (streams()) {
        putAudio(index, last);
        put(index, {{"delta", object()}}, true, cutShort);
      } else {
        putMessage(index, logprobs, last, cutShort);
      }
    }
    return std::ranges::none_of(spoken_, [](const Spoken& spoken) { return spoken.audio != nullptr; });
  }

  // The role waits for the first token, since benchmarks time the first chunk.
  void greet(size_t index) {
    const JsonText content = spoken_.empty() ? JsonText("") : JsonText(nullptr);
    if (!greeted_[index]) put(index, {{"delta", object({{"role", "assistant"}, {"content", content}})}}, false);
    greeted_[index] = true;
  }

  void putAudio(size_t index, const JsonText& audio) {
    if (!audio.given()) return;
    greet(index);
    put(index, {{"delta", object({{"audio", audio}})}}, false);
  }

  void putMessage(size_t index, const JsonText& logprobs, const JsonText& audio, bool cutShort = false) {
    const GenerationResult& result = *choices()[index].result;
    std::vector<JsonText> calls(result.toolCalls.size());
    std::ranges::transform(result.toolCalls, calls.begin(), callOf);
    const JsonText text = calls.empty() ? result.outputText : nullIfEmpty(result.outputText);
    const JsonText message = object({{"role", "assistant"},
                                     {"content", audio.given() ? JsonText(nullptr) : text},
                                     {"refusal", nullptr},
                                     {"audio", audio}});
    put(index, {{"message", withThoughtsAndCalls(message, result.reasoningText, calls)}, {"logprobs", logprobs}}, true,
        cutShort);
  }

  std::vector<JsonText> scoresOf(size_t index, const StreamChunk& chunk) {
    std::vector<JsonText> scores;
    if (aligners_.empty()) return scores;
    for (const AlignedToken& token : aligners_[index].push(chunk)) {
      if (!token.inText) continue;
      std::vector<JsonText> top(std::min(topLogprobs_, token.likeliest.size()));
      for (size_t i = 0; i < top.size(); ++i) top[i] = scoreOf(token.likeliest[i].piece, token.likeliest[i].logprob);
      scores.push_back(
          scoreOf(token.bytes, choices()[index].reply->logprob(token.place)).with("top_logprobs", list(top)));
    }
    return scores;
  }

  size_t topLogprobs_;
  std::vector<bool> greeted_;
  std::vector<TokenAligner> aligners_;  // none without logprobs
  std::vector<Spoken> spoken_;          // none without audio
};

}  // namespace

void readChat(const Service& service, const Body& body, Generator::Request& request) {
  for (const JsonField& message : readMessageList(body["messages"]))
    request.messages.push_back(readMessage(service, message));
  if (!body["functions"].items().empty()) refuseUnsupported(body["functions"], "Send them as tools.");
  if (body["continue_final_message"].get<bool>().value_or(false)) {
    refuseUnsupported(body["continue_final_message"], "Send the prompt to /v1/completions.");
  }
  for (const JsonField& tool : body["tools"].items()) request.tools.push_back(readTool(tool));
  request.toolChoice = readToolChoice(body["tool_choice"], body["parallel_tool_calls"]);
  readEffort(body["reasoning_effort"], request);
}

Outcome createChatCompletion(const Service& service, const HttpRequest& http, const Wake& wake) {
  const Body body(service, http);
  Inquiry inquiry = readInquiry(service, http, body);
  Generator::Request& request = inquiry.request;
  readChat(service, body, request);
  request.maxGenerateLength =
      body[body["max_completion_tokens"].given() ? "max_completion_tokens" : "max_tokens"].within(1);
  const std::optional<AudioOrder> audio = readAudioOrder(service, body, inquiry);
  inquiry.spoken = audio.has_value();

  std::optional<size_t> topLogprobs;
  const int64_t top = body["top_logprobs"].within(0, kMaxTopLogprobs).value_or(0);
  if (body["logprobs"].get<bool>().value_or(top > 0)) {
    topLogprobs = top;
    request.numLogprobs = std::max<int64_t>(top, 1);
  }
  const int choices = readChoices(body);
  boundAnswers(service, choices, request);
  const ChoiceGeneration::Envelope envelope{"chatcmpl-", "chat.completion", "chat.completion.chunk", choices,
                                            readStreamsUsage(body)};
  const auto answer = [&service, wake, choices, envelope, topLogprobs, audio](const Inquiry& heard) {
    Replies replies = serveChat(service, heard, choices, audio ? service.narrator->alsoWoken(wake) : wake);
    return std::make_unique<ChatGeneration>(service, heard, std::move(replies), envelope, topLogprobs, audio, wake);
  };
  return afterHearing(service, Dialect::kOpenAi, std::move(inquiry), wake, answer);
}

}  // namespace reprise::server
