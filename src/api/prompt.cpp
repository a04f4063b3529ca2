#include "api/prompt.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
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

// A template is given a transcript as text. Without one it keeps its type, since there text may hold control tokens.
Json partOf(const Message::MessageContent& part, bool templated) {
  if (part.type == "image") return {{"type", "image"}};
  if (part.type != "text" && part.type != "audio") {
    fail(ErrorKind::kUnsupported, R"(a message has a part of type "{}". Use "text", "image" or "audio".)",
         printable(part.type));
  }
  return {{"type", templated ? "text" : part.type}, {"text", sanitizeUtf8(part.content)}};
}

// Most templates expect a string, so a lone text makes no list.
Json contentOf(const Message& message, bool templated) {
  if (message.contents.empty()) return "";
  Json parts = Json::array();
  for (const auto& part : message.contents) parts.push_back(partOf(part, templated));
  return parts.size() == 1 && isOnlyText(parts) ? std::move(parts[0]["text"]) : std::move(parts);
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

Json messageOf(const Message& message, bool templated) {
  if (message.role.empty()) fail(ErrorKind::kInvalidInput, "a message has no role. Give it one, such as \"user\".");
  Json fields = {{"role", sanitizeUtf8(message.role)}, {"content", contentOf(message, templated)}};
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

Chat chatOf(const Request& request, const ChatHabits& habits, const Tokenizer& tokenizer, bool templated) {
  Chat chat;
  for (const Message& message : request.messages) chat.messages.push_back(messageOf(message, templated));
  for (const Tool& tool : request.tools) {
    const Json function = {
        {"name", tool.name}, {"description", sanitizeUtf8(tool.description)}, {"parameters", parametersOf(tool)}};
    chat.tools.push_back({{"type", "function"}, {"function", function}});
  }
  fitChat(habits, callFormatOf(habits, tokenizer), chat.messages, chat.tools);
  return chat;
}

std::string_view imageTokenOf(const OpenedModel& model) {
  return model.encoders.vision ? model.encoders.vision->facts().imageToken : "";
}

void requireAllImages(const OpenedModel& model, const RenderedChat& chat, size_t images) {
  const size_t written = images > 0 ? findImageTokens(model, chat).size() : 0;
  if (written == images) return;
  fail(ErrorKind::kInvalidInput,
       "the model's chat template writes only {} of the images, of which the prompt has {}. Put them in the user's "
       "messages.",
       written, images);
}

void append(RenderedChat& chat, std::string_view text, bool plain) {
  if (plain && !text.empty()) chat.plain.push_back({chat.text.size(), chat.text.size() + text.size()});
  chat.text += text;
}

Prompt chatPrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings,
                  ImageList images, std::string_view answerStart) {
  const auto [list, tools] = chatOf(request, habitsOf(model), model.tokenizer, /*templated=*/true);
  const Json variables =
      settings.chatTemplateKwargs ? parseJson(*settings.chatTemplateKwargs, "chat_template_kwargs") : Json();
  ChatOptions options{&tools, settings.addGenerationPrompt.value_or(true), settings.enableThinking, &variables,
                      imageTokenOf(model)};
  // The setting is off unless it is asked for, so it must not undo a variable that asks.
  if (variables.contains("enable_thinking") && options.enableThinking != true) {
    options.enableThinking = variables["enable_thinking"] == true;
  }
  RenderedChat chat = model.chatTemplate->render(list, options);
  requireAllImages(model, chat, images.size());
  append(chat, answerStart, /*plain=*/true);
  return {encodeChat(model.tokenizer, withImages(model, chat, images)),
          {model.chatTemplate->formatSystemPrompt(list, options), std::move(chat.text)},
          options.addGenerationPrompt && answerStart.empty(),
          chat.plain,
          options.enableThinking != false};
}

// The messages' contents, end to end. With `plain`, no control token in their texts counts.
Prompt joinedPrompt(const OpenedModel& model, const Request& request, ImageList images, std::string_view answerStart,
                    bool plain) {
  const Chat chat = chatOf(request, {}, model.tokenizer, /*templated=*/false);
  RenderedChat joined;
  for (const Json& message : chat.messages) {
    const Json& content = message["content"];
    if (isOnlyText(content)) {
      append(joined, contentText(content), plain);
      continue;
    }
    for (const Json& part : content) {
      const bool image = part["type"] == "image";
      append(joined, part.value("text", std::string(imageTokenOf(model))),
             !image && (plain || part["type"] == "audio"));
    }
  }
  append(joined, answerStart, /*plain=*/true);
  const RenderedChat whole = withImages(model, joined, images);
  return {model.tokenizer.encode(whole.text, whole.plain, Bos::kIfWanted), {"", std::move(joined.text)}};
}

PromptImages placeImages(const OpenedModel& model, const Prompt& prompt) {
  if (prompt.media.images.empty()) return {};
  const std::optional<int32_t> token = model.tokenizer.find(imageTokenOf(model));
  if (!token) {
    fail(ErrorKind::kInvalidInput,
         "the model's tokenizer lacks the token {}. Use the model that its encoder was made for.", imageTokenOf(model));
  }
  return {prompt.tokens, *token, prompt.media.images};
}

}  // namespace

Prompt formatPrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings,
                    ImageList images, std::string_view answerStart) {
  images = images.first(countParts(request.messages, "image"));
  const bool wantsTemplate = settings.applyChatTemplate.value_or(true);
  if (wantsTemplate && model.chatTemplate) return chatPrompt(model, request, settings, images, answerStart);
  // Only a caller who turns the template off has written the control tokens on purpose.
  return joinedPrompt(model, request, images, answerStart, wantsTemplate);
}

Prompt makePrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings,
                  const PromptOptions& options) {
  if (std::ranges::count(
          std::array{request.messages.empty(), request.promptText.empty(), request.promptTokenIds.empty()}, false) >
      1) {
    fail(ErrorKind::kInvalidInput, "the request has several prompts. Give messages, raw text or prompt_token_ids.");
  }
  checkTools(request.tools, request.toolChoice);
  if (!request.tools.empty() && request.messages.empty()) {
    fail(ErrorKind::kInvalidInput, "the request has tools but no messages. Give messages in place of a raw prompt.");
  }
  if (!request.promptText.empty()) {
    std::string text = sanitizeUtf8(request.promptText);
    return {model.tokenizer.encode(text, {}, Bos::kIfWanted), {"", std::move(text)}};
  }
  if (request.messages.empty()) return {request.promptTokenIds};
  if (countParts(request.messages, "image") + countParts(request.messages, "audio") == 0) {
    return formatPrompt(model, request, settings, {}, options.answerStart);
  }

  PromptMedia media = readMedia(model, request.messages, settings, options.context);
  Request read;
  read.messages = media.messages;
  read.tools = request.tools;
  Prompt prompt = formatPrompt(model, read, settings, media.images, options.answerStart);
  prompt.media = std::move(media);
  prompt.images = placeImages(model, prompt);
  return prompt;
}

const ChatHabits& habitsOf(const OpenedModel& model) {
  static const ChatHabits kWithoutTemplate;
  return model.chatTemplate ? model.chatTemplate->habits() : kWithoutTemplate;
}

}  // namespace reprise
