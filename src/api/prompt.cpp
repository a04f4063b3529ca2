#include "api/prompt.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

std::string textOf(const Message::MessageContent& part) {
  if (part.type != "text") {
    fail(ErrorKind::kUnsupported, "a message has a part of type \"{}\", but this model takes only \"text\".",
         printable(part.type));
  }
  return sanitizeUtf8(part.content);
}

// Most templates expect a string, so only several parts make a list.
Json contentOf(const Message& message) {
  if (message.contents.empty()) return "";
  if (message.contents.size() == 1) return textOf(message.contents.front());
  Json parts = Json::array();
  for (const auto& part : message.contents) parts.push_back({{"type", "text"}, {"text", textOf(part)}});
  return parts;
}

Prompt chatPrompt(const OpenedModel& model, const std::vector<Message>& messages, const GenerationSettings& settings) {
  Json list = Json::array();
  for (const Message& message : messages) {
    if (message.role.empty()) fail(ErrorKind::kInvalidInput, "a message has no role. Give it one, such as \"user\".");
    list.push_back({{"role", sanitizeUtf8(message.role)}, {"content", contentOf(message)}});
  }
  const ChatOptions options{.addGenerationPrompt = settings.addGenerationPrompt.value_or(true),
                            .enableThinking = settings.enableThinking};
  RenderedChat chat = model.chatTemplate->render(list, options);
  return {encodeChat(model.tokenizer, chat),
          {model.chatTemplate->formatSystemPrompt(list, options), std::move(chat.text)},
          options.addGenerationPrompt,
          chat.plain};
}

Prompt rawPrompt(const Tokenizer& tokenizer, std::string text, bool plain) {
  const ByteRange whole{0, text.size()};
  return {tokenizer.encode(text, std::span(&whole, plain ? 1 : 0), Bos::kIfWanted), {"", std::move(text)}};
}

}  // namespace

Prompt makePrompt(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                  const GenerationSettings& settings) {
  if (std::ranges::count(
          std::array{request.messages.empty(), request.promptText.empty(), request.promptTokenIds.empty()}, false) >
      1) {
    fail(ErrorKind::kInvalidInput, "the request has several prompts. Give messages, raw text or prompt_token_ids.");
  }
  if (!request.promptText.empty()) return rawPrompt(model.tokenizer, sanitizeUtf8(request.promptText), false);
  if (request.messages.empty()) return {request.promptTokenIds};

  const bool wantsTemplate = settings.applyChatTemplate.value_or(true);
  if (wantsTemplate && model.chatTemplate) return chatPrompt(model, request.messages, settings);
  std::string text;
  for (const Message& message : request.messages) {
    for (const auto& part : message.contents) text += textOf(part);
  }
  // Only a caller who turns the template off has written the control tokens on purpose.
  return rawPrompt(model.tokenizer, std::move(text), wantsTemplate);
}

std::optional<ThinkingBudget> makeThinkingBudget(const Tokenizer& tokenizer, const Prompt& prompt,
                                                 const GenerationSettings& settings) {
  if (!settings.thinkingBudget) return std::nullopt;
  const std::optional<int32_t> open = tokenizer.find("<think>");
  const std::optional<int32_t> close = tokenizer.find("</think>");
  if (!open || !close) return std::nullopt;
  // Some templates open the thought themselves, and follow the tag with a line break.
  const auto last = std::find_if(prompt.tokens.rbegin(), prompt.tokens.rend(), [&](int32_t id) {
    return tokenizer.bytes(id).find_first_not_of(" \n") != std::string_view::npos;
  });
  return ThinkingBudget{*open, *close, *settings.thinkingBudget, last != prompt.tokens.rend() && *last == *open};
}

}  // namespace reprise
