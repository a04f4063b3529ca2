#include "server/protocols/responses_input.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "api/request_json.h"
#include "server/protocols/content.h"
#include "server/protocols/json_text.h"

namespace reprise::server {
namespace {

// Each of a namespace's tools gets copies of its name.
constexpr size_t kMaxNamespaceBytes = 128;

constexpr std::string_view kCustomSchema =
    R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"],"additionalProperties":false})";

std::string flatName(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with('_') ? space + name : fmt::format("{}__{}", space, name);
}

std::string flatNameOf(const JsonField& call) {
  return flatName(call["namespace"].get<std::string>().value_or(""), call["name"].as<std::string>());
}

Tool readCustomTool(const JsonField& field) {
  std::string description = field["description"].get<std::string>().value_or("");
  if (const auto grammar = field["format"]["definition"].get<std::string>()) {
    description += "\nThe input follows this grammar:\n" + *grammar;
  }
  return {field["name"].as<std::string>(), description, std::string(kCustomSchema)};
}

// Tools of the other types run on OpenAI's servers, or are built into its models.
void addTool(const JsonField& field, const std::string& space, Generator::Request& request, ClientTools& known) {
  const auto type = field["type"].as<std::string>();
  if (type == "namespace") refuseUnsupported(field, "Put no namespace inside another.");
  if (type != "function" && type != "custom") return;
  Tool tool = type == "custom" ? readCustomTool(field) : readTool(field);
  const ClientTool original{tool.name, space, type == "custom"};
  tool.name = flatName(space, tool.name);
  known.emplace(tool.name, original);
  request.tools.push_back(std::move(tool));
}

void addTools(const JsonField& tools, Generator::Request& request, ClientTools& known) {
  for (const JsonField& field : tools.items()) {
    if (!field["type"].is("namespace")) {
      addTool(field, "", request, known);
      continue;
    }
    const auto space = field["name"].as<std::string>();
    if (space.size() > kMaxNamespaceBytes) field["name"].refuse(fmt::format("at most {} bytes", kMaxNamespaceBytes));
    for (const JsonField& inner : field["tools"].items()) addTool(inner, space, request, known);
  }
}

ToolChoice readChoice(const JsonField& choice, const JsonField& parallel, const ClientTools& known) {
  if (!choice.isObject()) return readToolChoice(choice, parallel);
  if (!choice["type"].is("function") && !choice["type"].is("custom")) choice["type"].refuse("function or custom");
  const std::string name = flatNameOf(choice);
  // A choice need not give the namespace.
  const auto inSpace = std::ranges::find(known, name, [](const auto& entry) { return entry.second.name; });
  return {ToolChoice::Mode::kRequired, known.contains(name) || inSpace == known.end() ? name : inSpace->first,
          parallel.get<bool>().value_or(true)};
}

// An assistant's thoughts, text and calls come as items of their own, and make one message.
Message& assistantOf(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != "assistant") messages.push_back({"assistant"});
  return messages.back();
}

void addMessage(const Service& service, const JsonField& item, std::vector<Message>& messages) {
  const JsonField role = item["role"];
  if (role.is("assistant")) return addContent(service, item["content"], assistantOf(messages));
  if (!role.is("user") && !role.is("system") && !role.is("developer")) {
    role.refuse("user, assistant, system or developer");
  }
  addContent(service, item["content"], messages.emplace_back(Message{role.as<std::string>()}));
}

void addItem(const Service& service, const JsonField& item, std::vector<Message>& messages) {
  const std::string type = item["type"].get<std::string>().value_or("message");
  const auto callId = [&] { return item["call_id"].get<std::string>().value_or(""); };
  if (type == "message") {
    addMessage(service, item, messages);
  } else if (type == "reasoning") {
    for (const JsonField& part : item[item["content"].items().empty() ? "summary" : "content"].items()) {
      assistantOf(messages).reasoning += part["text"].as<std::string>();
    }
  } else if (type == "function_call") {
    const std::string arguments = item["arguments"].get<std::string>().value_or("{}");
    assistantOf(messages).toolCalls.push_back({callId(), flatNameOf(item), arguments});
  } else if (type == "custom_tool_call") {
    const JsonText arguments = object({{"input", item["input"].as<std::string>()}});
    assistantOf(messages).toolCalls.push_back({callId(), flatNameOf(item), arguments.text()});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    addContent(service, item["output"], messages.emplace_back(Message{.role = "tool", .toolCallId = callId()}));
  } else if (type == "item_reference") {
    refuseUnsupported(item, "This server stores no items, so send the item itself and not a reference.");
  }
  // What is left is the work of hosted tools.
}

void refuseStoredState(const Body& body) {
  for (const std::string_view key : {"previous_response_id", "conversation", "prompt"}) {
    if (body[key].given())
      refuseUnsupported(body[key], "This server stores nothing, so send the whole history as input.");
  }
  if (body["background"].get<bool>().value_or(false)) refuseUnsupported(body["background"], "Stream the response.");
}

}  // namespace

ClientTools readResponsesInput(const Service& service, const Body& body, Generator::Request& request) {
  refuseStoredState(body);
  if (body["top_logprobs"].get<int64_t>().value_or(0) > 0) {
    refuseUnsupported(body["top_logprobs"], "Ask /v1/chat/completions for logprobs.");
  }
  ClientTools tools;
  addTools(body["tools"], request, tools);
  if (const std::string instructions = body["instructions"].get<std::string>().value_or(""); !instructions.empty()) {
    request.messages.push_back({"system", {{"text", instructions}}});
  }
  if (const JsonField input = body["input"]; input.isString()) {
    addContent(service, input, request.messages.emplace_back(Message{"user"}));
  } else {
    for (const JsonField& item : readMessageList(input)) {
      if (item["type"].is("additional_tools")) addTools(item["tools"], request, tools);
      addItem(service, item, request.messages);
    }
  }
  request.toolChoice = readChoice(body["tool_choice"], body["parallel_tool_calls"], tools);
  request.maxGenerateLength = body["max_output_tokens"].within(1);
  readEffort(body["reasoning"]["effort"], request);
  readFormat(body["text"]["format"], request);
  return tools;
}

}  // namespace reprise::server
