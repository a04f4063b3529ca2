#include <algorithm>
#include <utility>

#include "base/error.h"
#include "server/protocols/content.h"
#include "server/protocols/generation.h"
#include "server/protocols/hearing.h"
#include "server/protocols/routes.h"

// Anthropic's protocol.
namespace reprise::server {
namespace {

// Claude Code opens its system prompt with this line. It changes with every request, so nothing after it is reused.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

void addSystem(const Service& service, const JsonField& content, std::vector<Message>& messages) {
  // Many templates move a later system message to the top, which would change the prefix.
  const bool opens = messages.empty() || messages.back().role == "system";
  Message message{opens ? "system" : "user"};
  addContent(service, content, message);
  for (Message::MessageContent& part : message.contents) {
    std::string& text = part.content;
    if (!text.starts_with(kBillingHeader)) continue;
    // A proxy may have joined the blocks into one string.
    text.erase(0, content.isString() ? text.find_first_not_of('\n', text.find('\n')) : std::string::npos);
  }
  std::erase_if(message.contents, [](const auto& part) { return part.type == "text" && part.content.empty(); });
  if (message.contents.empty()) return;
  if (!opens || messages.empty()) return messages.push_back(std::move(message));
  messages.back().contents.insert(messages.back().contents.end(), message.contents.begin(), message.contents.end());
}

// Each result is a message of its own.
void addUser(const Service& service, const JsonField& content, std::vector<Message>& messages) {
  const size_t start = messages.size();
  for (const JsonField& block : partsOf(content)) {
    if (block.isObject() && block["type"].is("tool_result")) {
      messages.push_back({.role = "tool", .toolCallId = block["tool_use_id"].get<std::string>().value_or("")});
      if (block["is_error"].get<bool>().value_or(false)) messages.back().contents = {{"text", "Error: "}};
      addContent(service, block["content"], messages.back());
      continue;
    }
    if (messages.size() == start || messages.back().role != "user") messages.push_back({"user"});
    addPart(service, block, messages.back());
  }
  if (messages.size() == start) messages.push_back({"user"});
}

Message readAssistant(const Service& service, const JsonField& content) {
  Message message{"assistant"};
  for (const JsonField& block : partsOf(content)) {
    const std::string type = block.isString() ? "text" : block["type"].as<std::string>();
    if (type == "tool_use") {
      message.toolCalls.push_back({block["id"].get<std::string>().value_or(""), block["name"].as<std::string>(),
                                   block["input"].given() ? block["input"].dump() : "{}"});
    } else if (type != "redacted_thinking" && !type.ends_with("_tool_use") && !type.ends_with("_tool_result")) {
      // Those are of a conversation that began on Anthropic's servers, and mean nothing elsewhere.
      addPart(service, block, message);
    }
  }
  return message;
}

void readTools(const Body& body, Generator::Request& request) {
  for (const JsonField& tool : body["tools"].items()) {
    // The other types are built into Anthropic's models or servers, and come without a schema.
    if (tool["type"].given() && !tool["type"].is("custom")) continue;
    const JsonField schema = tool["input_schema"];
    if (!schema.isObject()) schema.refuse("a JSON schema");
    request.tools.push_back(
        {tool["name"].as<std::string>(), tool["description"].get<std::string>().value_or(""), schema.dump()});
  }
  const JsonField choice = body["tool_choice"];
  if (!choice.given()) return;
  const JsonField type = choice["type"];
  if (type.is("tool")) request.toolChoice.name = choice["name"].as<std::string>();
  if (type.is("tool") || type.is("any")) {
    request.toolChoice.mode = ToolChoice::Mode::kRequired;
  } else if (type.is("none")) {
    request.toolChoice.mode = ToolChoice::Mode::kNone;
  } else if (!type.is("auto")) {
    type.refuse("auto, any, tool or none");
  }
  request.toolChoice.parallel = !choice["disable_parallel_tool_use"].get<bool>().value_or(false);
}

void readThinking(const Body& body, GenerationSettings& settings) {
  const JsonField thinking = body["thinking"];
  const JsonField type = thinking["type"];
  if (type.is("disabled")) {
    settings.enableThinking = false;
    settings.thinkingBudget = 0;
    return;
  }
  if (thinking.given()) {
    if (!type.is("enabled") && !type.is("adaptive")) type.refuse("enabled, adaptive or disabled");
    settings.enableThinking = true;
  }
  readEffort(body["output_config"]["effort"], settings);
  if (const auto budget = thinking["budget_tokens"].within(0)) settings.thinkingBudget = budget;
}

// A last message of the assistant's is the start of its answer. The template would close it.
void continueLastMessage(Inquiry& inquiry) {
  Generator::Request& request = inquiry.request;
  const Message& last = request.messages.back();
  if (last.role != "assistant" || !last.toolCalls.empty() || request.messages.size() == 1) return;
  std::string start;
  for (const auto& part : last.contents) start += part.content;
  request.messages.pop_back();
  if (start.empty()) return;
  if (!request.tools.empty() || request.guidedDecoding) {
    fail(ErrorKind::kUnsupported,
         "messages ends with the assistant's, which cannot be continued with tools or a format. End with the user's.");
  }
  request.enableThinking = false;
  request.thinkingBudget = 0;
  inquiry.answerStart = std::move(start);
}

Inquiry readMessages(const Service& service, const HttpRequest& http, const Body& body) {
  Inquiry inquiry = readInquiry(service, http, body);
  Generator::Request& request = inquiry.request;
  addSystem(service, body["system"], request.messages);
  for (const JsonField& message : readMessageList(body["messages"])) {
    const JsonField role = message["role"];
    const JsonField content = message["content"];
    if (role.is("user")) {
      addUser(service, content, request.messages);
    } else if (role.is("assistant")) {
      request.messages.push_back(readAssistant(service, content));
    } else if (role.is("system")) {
      addSystem(service, content, request.messages);
    } else {
      role.refuse("user, assistant or system");
    }
  }
  readTools(body, request);
  readThinking(body, request);
  readFormat(body["output_config"]["format"], request);
  readFormat(body["output_format"], request);
  if (body["stop_sequences"].given()) request.stopStrings = body["stop_sequences"].asList<std::string>();
  if (!request.messages.empty()) continueLastMessage(inquiry);
  return inquiry;
}

std::string_view stopReasonOf(Ending ending) {
  if (ending == Ending::kLength) return "max_tokens";
  if (ending == Ending::kToolCalls) return "tool_use";
  return ending == Ending::kStopString ? "stop_sequence" : "end_turn";
}

class MessageGeneration final : public BlockGeneration {
 public:
  MessageGeneration(const Service& service, const Inquiry& inquiry, Replies replies)
      : BlockGeneration(service, Dialect::kAnthropic, inquiry, std::move(replies)) {}

  std::string_view keepAlive() const override { return "event: ping\ndata: {\"type\":\"ping\"}\n\n"; }

 private:
  // Clients send a thought back only if it has a signature. Ours attests nothing.
  static constexpr std::string_view kSignature = "cmVwcmlzZQ==";

  // The first event has the usage of the prompt, so it waits until that is computed.
  void take(size_t index, const StreamChunk& chunk) override {
    if (!std::exchange(started_, true)) {
      const JsonText start =
          messageOf({}).with({{"stop_reason", nullptr}, {"stop_sequence", nullptr}, {"usage", usage(0)}});
      sendTyped("message_start", object({{"message", start}}));
    }
    BlockGeneration::take(index, chunk);
  }

  void open(const Block& block) override {
    sendTyped("content_block_start",
              object({{"index", blocks().size() - 1}, {"content_block", contentOf(block, false)}}));
  }

  void add(const Block& block, std::string_view text) override {
    const bool isThought = block.kind == Block::Kind::kThought;
    sendDelta(isThought ? "thinking_delta" : "text_delta", isThought ? "thinking" : "text", text);
  }

  void close(const Block& block, bool /*cutShort*/) override {
    if (block.kind == Block::Kind::kThought) sendDelta("signature_delta", "signature", kSignature);
    if (block.kind == Block::Kind::kCall) sendDelta("input_json_delta", "partial_json", block.call.arguments);
    sendTyped("content_block_stop", object({{"index", blocks().size() - 1}}));
  }

  JsonText end() override {
    const GenerationResult& result = *choice().result;
    const Ending ending = choice().ending();
    const JsonText::Members stop = {
        {"stop_reason", stopReasonOf(ending)},
        {"stop_sequence", nullIfEmpty(ending == Ending::kStopString ? choice().reply->stopString() : "")}};
    const JsonText used = usage(result.outputIds.size());
    sendTyped("message_delta", withReports(object({{"delta", object(stop)}, {"usage", used}}), result));
    sendTyped("message_stop", object());

    std::vector<JsonText> content;
    for (const Block& block : blocks()) content.push_back(contentOf(block, true));
    return withReports(messageOf(content).with(stop).with("usage", used), result);
  }

  void sendFailure(const Failure& failure) override { send(errorBody(Dialect::kAnthropic, failure).text(), "error"); }

  void sendDelta(std::string_view type, std::string_view key, std::string_view text) {
    sendTyped("content_block_delta",
              object({{"index", blocks().size() - 1}, {"delta", object({{"type", type}, {key, text}})}}));
  }

  static JsonText contentOf(const Block& block, bool whole) {
    if (block.kind == Block::Kind::kText) return object({{"type", "text"}, {"text", block.text}});
    if (block.kind == Block::Kind::kThought) {
      return object({{"type", "thinking"}, {"thinking", block.text}, {"signature", whole ? kSignature : ""}});
    }
    const JsonText input = whole ? JsonText::raw(block.call.arguments) : object();
    return object({{"type", "tool_use"}, {"id", block.call.id}, {"name", block.call.name}, {"input", input}});
  }

  JsonText messageOf(const std::vector<JsonText>& content) const {
    return object(
        {{"id", id_}, {"type", "message"}, {"role", "assistant"}, {"model", model()}, {"content", list(content)}});
  }

  JsonText usage(size_t outputTokens) const {
    const Reply& reply = *choice().reply;
    const int reused = choice().result ? choice().result->cache.reusedTokens : reply.reusedTokens();
    return object({{"input_tokens", std::ssize(reply.question().tokens) - reused},
                   {"cache_read_input_tokens", reused},
                   {"cache_creation_input_tokens", 0},
                   {"output_tokens", outputTokens}});
  }

  std::string id_ = newId("msg_");
  bool started_ = false;
};

}  // namespace

Outcome createMessage(const Service& service, const HttpRequest& http, const Wake& wake) {
  const Body body(service, http);
  Inquiry inquiry = readMessages(service, http, body);
  inquiry.request.maxGenerateLength = body["max_tokens"].within(1);
  if (!inquiry.request.maxGenerateLength) body["max_tokens"].refuse("a whole number");
  return afterHearing(service, Dialect::kAnthropic, std::move(inquiry), wake, [&service, wake](const Inquiry& heard) {
    return std::make_unique<MessageGeneration>(service, heard, serveChat(service, heard, 1, wake));
  });
}

Outcome countMessageTokens(const Service& service, const HttpRequest& http, const Wake& wake) {
  Inquiry inquiry = readMessages(service, http, Body(service, http));
  return afterHearing(service, Dialect::kAnthropic, std::move(inquiry), wake, [&service](const Inquiry& heard) {
    return HttpResponse{.body = object({{"input_tokens", chatPromptOf(service, heard).tokens.size()}}).text()};
  });
}

}  // namespace reprise::server
