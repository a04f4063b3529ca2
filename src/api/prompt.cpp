#include "api/prompt.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "api/prompt_limits.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/utf8.h"
#include "text/chat_fitting.h"
#include "text/chat_messages.h"
#include "text/delimiter.h"
#include "text/tools/call_grammar.h"

namespace reprise {
namespace {

using Request = LLMGenerationRequest::Request;

// How an audio part is written. A template is given a transcript as text. Without one it keeps its type, since there
// text may hold control tokens.
enum class AudioAs { kText, kTranscript, kClip };

Json partOf(const Message::MessageContent& part, AudioAs audio) {
  if (part.type == "image" || (part.type == "audio" && audio == AudioAs::kClip)) return {{"type", part.type}};
  if (part.type != "text" && part.type != "audio") {
    fail(ErrorKind::kUnsupported, R"(a message has a part of type "{}". Use "text", "image" or "audio".)",
         printable(part.type));
  }
  return {{"type", audio == AudioAs::kText ? "text" : part.type}, {"text", sanitizeUtf8(part.content)}};
}

// Most templates expect a string, so a lone text makes no list.
Json contentOf(const Message& message, AudioAs audio) {
  if (message.contents.empty()) return "";
  Json parts = Json::array();
  for (const auto& part : message.contents) parts.push_back(partOf(part, audio));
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

Json messageOf(const Message& message, AudioAs audio) {
  if (message.role.empty()) fail(ErrorKind::kInvalidInput, "a message has no role. Give it one, such as \"user\".");
  Json fields = {{"role", sanitizeUtf8(message.role)}, {"content", contentOf(message, audio)}};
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

Chat chatOf(const OpenedModel& model, const Request& request, const ChatHabits& habits, AudioAs transcript) {
  const AudioAs audio = model.encoders.hearing ? AudioAs::kClip : transcript;
  Chat chat;
  for (const Message& message : request.messages) chat.messages.push_back(messageOf(message, audio));
  for (const Tool& tool : request.tools) {
    const Json function = {
        {"name", tool.name}, {"description", sanitizeUtf8(tool.description)}, {"parameters", parametersOf(tool)}};
    chat.tools.push_back({{"type", "function"}, {"function", function}});
  }
  fitChat(habits, callFormatOf(habits, model.tokenizer), chat.messages, chat.tools);
  return chat;
}

void requireAll(const OpenedModel& model, const Request& request, const RenderedChat& chat, std::string_view type) {
  const size_t parts = placeholderOf(model, type).empty() ? 0 : countParts(request.messages, type);
  const size_t written = parts > 0 ? findPlaceholders(model, chat, type).size() : 0;
  if (written == parts) return;
  fail(ErrorKind::kInvalidInput,
       "the model's chat template writes only {} of the {}, of which the prompt has {}. Put them in the user's "
       "messages.",
       written, type == "image" ? "images" : "clips", parts);
}

void append(RenderedChat& chat, std::string_view text, bool plain) {
  if (plain && !text.empty()) chat.plain.push_back({chat.text.size(), chat.text.size() + text.size()});
  chat.text += text;
}

Prompt chatPrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings,
                  AttachmentList attachments, const PromptOptions& wanted) {
  const auto [list, tools] = chatOf(model, request, habitsOf(model), AudioAs::kText);
  const Json variables =
      settings.chatTemplateKwargs ? parseJson(*settings.chatTemplateKwargs, "chat_template_kwargs") : Json();
  ChatOptions options{&tools, settings.addGenerationPrompt.value_or(true), settings.enableThinking, &variables,
                      placeholderOf(model, model.encoders.vision ? "image" : "audio")};
  // The setting is off unless it is asked for, so it must not undo a variable that asks.
  if (variables.contains("enable_thinking") && options.enableThinking != true) {
    options.enableThinking = variables["enable_thinking"] == true;
  }
  RenderedChat chat = model.chatTemplate->render(list, options);
  for (const std::string_view type : {"image", "audio"}) requireAll(model, request, chat, type);
  append(chat, wanted.answerStart, /*plain=*/true);
  if (wanted.mustFit) refuseFarTooLong(model.tokenizer, chat.text, wanted.context);
  return {encodeChat(model.tokenizer, withAttachments(model, chat, attachments)),
          {model.chatTemplate->formatSystemPrompt(list, options), std::move(chat.text)},
          options.addGenerationPrompt && wanted.answerStart.empty(),
          chat.plain,
          options.enableThinking != false};
}

// The messages' contents, end to end. With `plain`, no control token in their texts counts.
Prompt joinedPrompt(const OpenedModel& model, const Request& request, AttachmentList attachments,
                    const PromptOptions& options, bool plain) {
  const Chat chat = chatOf(model, request, {}, AudioAs::kTranscript);
  RenderedChat joined;
  for (const Json& message : chat.messages) {
    const Json& content = message["content"];
    if (isOnlyText(content)) {
      append(joined, contentText(content), plain);
      continue;
    }
    for (const Json& part : content) {
      const auto type = part["type"].get<std::string>();
      append(joined, part.value("text", std::string(placeholderOf(model, type))),
             part.contains("text") && (plain || type == "audio"));
    }
  }
  append(joined, options.answerStart, /*plain=*/true);
  if (options.mustFit) refuseFarTooLong(model.tokenizer, joined.text, options.context);
  const RenderedChat whole = withAttachments(model, joined, attachments);
  return {model.tokenizer.encode(whole.text, whole.plain, Bos::kIfWanted), {"", std::move(joined.text)}};
}

int32_t placeholderId(const OpenedModel& model, std::string_view type) {
  const std::string_view text = placeholderOf(model, type);
  if (text.empty()) return -1;
  if (const std::optional<int32_t> token = model.tokenizer.find(text)) return *token;
  fail(ErrorKind::kInvalidInput,
       "the model's tokenizer lacks the token {}. Use the model that its encoder was made for.", text);
}

Attachments placeAttachments(const OpenedModel& model, const Prompt& prompt) {
  if (prompt.media.attachments.empty()) return {};
  return {prompt.tokens, {placeholderId(model, "image"), placeholderId(model, "audio")}, prompt.media.attachments};
}

}  // namespace

Prompt formatPrompt(const OpenedModel& model, const Request& request, const GenerationSettings& settings,
                    AttachmentList attachments, const PromptOptions& options) {
  attachments = attachments.first(countAttachments(model, request.messages));
  const bool wantsTemplate = settings.applyChatTemplate.value_or(true);
  if (wantsTemplate && model.chatTemplate) return chatPrompt(model, request, settings, attachments, options);
  // Only a caller who turns the template off has written the control tokens on purpose.
  return joinedPrompt(model, request, attachments, options, wantsTemplate);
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
    if (options.mustFit) refuseFarTooLong(model.tokenizer, request.promptText, options.context);
    std::string text = sanitizeUtf8(request.promptText);
    return {model.tokenizer.encode(text, {}, Bos::kIfWanted), {"", std::move(text)}};
  }
  if (request.messages.empty()) return {request.promptTokenIds};
  checkMessageCount(request.messages);
  if (options.mustFit) refuseFarTooLong(model.tokenizer, request.messages, options.context);
  if (countParts(request.messages, "image") + countParts(request.messages, "audio") == 0) {
    return formatPrompt(model, request, settings, {}, options);
  }

  PromptMedia media = readMedia(model, request.messages, settings, options.context, options.maxClipSeconds);
  Request read;
  read.messages = media.messages;
  read.tools = request.tools;
  Prompt prompt = formatPrompt(model, read, settings, media.attachments, options);
  prompt.media = std::move(media);
  prompt.attachments = placeAttachments(model, prompt);
  return prompt;
}

const ChatHabits& habitsOf(const OpenedModel& model) {
  static const ChatHabits kWithoutTemplate;
  return model.chatTemplate ? model.chatTemplate->habits() : kWithoutTemplate;
}

}  // namespace reprise
