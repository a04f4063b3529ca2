#include "api/prompt.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "text/chat_fitting.h"
#include "text/chat_messages.h"
#include "text/delimiter.h"
#include "text/tools/call_grammar.h"

namespace reprise {
namespace {

using Request = LLMGenerationRequest::Request;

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

// A client may send back what a model once wrote badly, and must still be able to go on.
Json argumentsOf(const ToolCall& call) {
  if (call.arguments.find_first_not_of(kWhiteSpace) == std::string::npos) return Json::object();
  Json arguments;
  try {
    arguments = parseJson(call.arguments, "a call's arguments");
  } catch (const Error&) {
    arguments = sanitizeUtf8(call.arguments);
  }
  if (arguments.is_null()) return Json::object();
  return arguments.is_object() ? arguments : Json{{"arguments", arguments}};
}

Json messageOf(const Message& message) {
  if (message.role.empty()) fail(ErrorKind::kInvalidInput, "a message has no role. Give it one, such as \"user\".");
  Json fields = {{"role", sanitizeUtf8(message.role)}, {"content", contentOf(message)}};
  if (message.role == "tool") fields["tool_call_id"] = sanitizeUtf8(message.toolCallId);
  if (message.role != "assistant") return fields;
  if (!message.reasoning.empty()) fields["reasoning_content"] = sanitizeUtf8(message.reasoning);
  for (const ToolCall& call : message.toolCalls) {
    const Json function = {{"name", sanitizeUtf8(call.name)}, {"arguments", argumentsOf(call)}};
    fields["tool_calls"].push_back({{"id", sanitizeUtf8(call.id)}, {"type", "function"}, {"function", function}});
  }
  return fields;
}

struct Chat {
  Json messages = Json::array();
  Json tools = Json::array();
};

Chat chatOf(const Request& request, const ChatHabits& habits, const Tokenizer& tokenizer) {
  Chat chat;
  for (const Message& message : request.messages) chat.messages.push_back(messageOf(message));
  for (const Tool& tool : request.tools) {
    const Json function = {
        {"name", tool.name}, {"description", sanitizeUtf8(tool.description)}, {"parameters", parametersOf(tool)}};
    chat.tools.push_back({{"type", "function"}, {"function", function}});
  }
  fitChat(habits, callFormatOf(habits, tokenizer), chat.messages, chat.tools);
  return chat;
}

Prompt chatPrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings) {
  const auto [list, tools] = chatOf(request, habitsOf(model), model.tokenizer);
  const Json variables =
      settings.chatTemplateKwargs ? parseJson(*settings.chatTemplateKwargs, "chat_template_kwargs") : Json();
  ChatOptions options{&tools, settings.addGenerationPrompt.value_or(true), settings.enableThinking, &variables};
  // The setting is off unless it is asked for, so it must not undo a variable that asks.
  if (variables.contains("enable_thinking") && options.enableThinking != true) {
    options.enableThinking = variables["enable_thinking"] == true;
  }
  RenderedChat chat = model.chatTemplate->render(list, options);
  return {encodeChat(model.tokenizer, chat),
          {model.chatTemplate->formatSystemPrompt(list, options), std::move(chat.text)},
          options.addGenerationPrompt,
          chat.plain,
          options.enableThinking != false};
}

Prompt rawPrompt(const Tokenizer& tokenizer, std::string text, bool plain) {
  const ByteRange whole{0, text.size()};
  return {tokenizer.encode(text, std::span(&whole, plain ? 1 : 0), Bos::kIfWanted), {"", std::move(text)}};
}

}  // namespace

Prompt makePrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings) {
  if (std::ranges::count(
          std::array{request.messages.empty(), request.promptText.empty(), request.promptTokenIds.empty()}, false) >
      1) {
    fail(ErrorKind::kInvalidInput, "the request has several prompts. Give messages, raw text or prompt_token_ids.");
  }
  checkTools(request.tools, request.toolChoice);
  if (!request.tools.empty() && request.messages.empty()) {
    fail(ErrorKind::kInvalidInput, "the request has tools but no messages. Give messages in place of a raw prompt.");
  }
  if (!request.promptText.empty()) return rawPrompt(model.tokenizer, sanitizeUtf8(request.promptText), false);
  if (request.messages.empty()) return {request.promptTokenIds};

  const bool wantsTemplate = settings.applyChatTemplate.value_or(true);
  if (wantsTemplate && model.chatTemplate) return chatPrompt(model, request, settings);
  const Chat chat = chatOf(request, {}, model.tokenizer);
  std::string text;
  for (const Json& message : chat.messages) text += contentText(message["content"]);
  // Only a caller who turns the template off has written the control tokens on purpose.
  return rawPrompt(model.tokenizer, std::move(text), wantsTemplate);
}

const ChatHabits& habitsOf(const OpenedModel& model) {
  static const ChatHabits kWithoutTemplate;
  return model.chatTemplate ? model.chatTemplate->habits() : kWithoutTemplate;
}

}  // namespace reprise
