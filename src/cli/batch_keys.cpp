#include "cli/batch_keys.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "api/request_json.h"
#include "base/error.h"
#include "base/utf8.h"

namespace reprise::cli {
namespace {

// Edge-LLM's, whatever the model suggests.
constexpr std::string_view kDefaults = R"({"temperature": 1.0, "top_p": 0.8, "top_k": 50, "min_p": 0,
    "repetition_penalty": 1.0, "max_generate_length": 256})";

constexpr std::array<std::string_view, 5> kUsualRoles = {"system", "developer", "user", "assistant", "tool"};
constexpr size_t kMostNamed = 20;

void remember(std::vector<std::string>& keys, std::string_view key) {
  if (keys.size() < kMostNamed && std::ranges::count(keys, key) == 0) keys.emplace_back(key);
}

// `ownKeys` are the caller's to read.
void readSettings(const JsonField& object, std::initializer_list<std::string_view> ownKeys,
                  GenerationSettings& settings, Oddities& oddities) {
  for (const auto& [key, value] : object.members()) {
    if (!value.given() || std::ranges::count(ownKeys, key) > 0) continue;
    // Exported tables leave such cells empty.
    if (key == "guided_decoding" && (value.is("") || value.json().empty())) continue;
    if (!readSetting(key, value, settings)) remember(oddities.unknownKeys, key);
  }
}

void rememberOtherKeys(const JsonField& object, std::initializer_list<std::string_view> known, Oddities& oddities) {
  for (const auto& [key, value] : object.members()) {
    if (std::ranges::count(known, key) == 0) remember(oddities.unknownKeys, key);
  }
}

Message::MessageContent readPart(const JsonField& part, Oddities& oddities) {
  if (!part.isObject()) part.refuse("an object with a type");
  const auto type = part["type"].as<std::string>();
  if (type != "text" && type != "image" && type != "audio") {
    fail(ErrorKind::kUnsupported, "{} is a part of type \"{}\". Use text, image or audio.", part.path(),
         printable(type));
  }
  rememberOtherKeys(part, {"type", type}, oddities);
  auto content = part[type].as<std::string>();
  const bool isPath = !content.empty() && content.find('\0') == std::string::npos && !content.starts_with("data:") &&
                      content.find("://") == std::string::npos;
  if (type != "text" && !isPath) part[type].refuse("the path of a file");
  return {type, std::move(content)};
}

Message readMessage(const JsonField& object, Oddities& oddities) {
  if (!object.isObject()) object.refuse("an object with a role and a content");
  rememberOtherKeys(object, {"role", "content", "reasoning_content", "tool_calls", "tool_call_id"}, oddities);
  Message message{.role = object["role"].as<std::string>(),
                  .reasoning = object["reasoning_content"].get<std::string>().value_or(""),
                  .toolCallId = object["tool_call_id"].get<std::string>().value_or("")};
  if (std::ranges::count(kUsualRoles, message.role) == 0) remember(oddities.roles, message.role);
  for (const JsonField& call : object["tool_calls"].items()) message.toolCalls.push_back(readToolCall(call));

  const JsonField content = object["content"];
  if (content.isString()) {
    message.contents.push_back({"text", content.as<std::string>()});
  } else if (content.isList()) {
    for (const JsonField& part : content.items()) message.contents.push_back(readPart(part, oddities));
  } else if (content.given() || message.toolCalls.empty()) {
    content.refuse("a string or a list of parts");
  }
  return message;
}

}  // namespace

int readTopLevel(const Json& json, GenerationSettings& settings, Oddities& oddities) {
  const JsonField object(json);
  readSettings(object, {"requests", "batch_size", "available_lora_weights"}, settings, oddities);
  readSettings(JsonField(parseJson(kDefaults, "the defaults")), {}, settings, oddities);
  const int batchSize = object["batch_size"].get<int>().value_or(1);
  if (batchSize < 1) object["batch_size"].refuse("at least 1");
  return batchSize;
}

std::map<std::string, std::string> readAdapterPaths(const Json& topLevel, const std::set<std::string>& names) {
  std::map<std::string, std::string> paths;
  if (names.empty()) return paths;
  for (const auto& [key, path] : JsonField(topLevel)["available_lora_weights"].members()) {
    const std::string name(key);
    if (names.contains(name) && path.given() && !path.is("")) paths[name] = path.as<std::string>();
  }
  return paths;
}

LLMGenerationRequest::Request readRequest(const Json& json, Oddities& oddities) {
  if (!json.is_object()) JsonField(json, "a request").refuse("an object with messages");
  const JsonField object(json);
  LLMGenerationRequest::Request request;
  readSettings(object, {"messages", "prompt_token_ids", "tools", "tool_choice", "parallel_tool_calls"}, request,
               oddities);
  const JsonField ids = object["prompt_token_ids"];
  if (ids.given() && !ids.isList()) ids.refuse("a list of token ids");
  request.promptTokenIds = ids.asList<int32_t>();
  for (const JsonField& item : object["messages"].items()) request.messages.push_back(readMessage(item, oddities));
  for (const JsonField& tool : object["tools"].items()) request.tools.push_back(readTool(tool));
  request.toolChoice = readToolChoice(object["tool_choice"], object["parallel_tool_calls"]);
  if (request.messages.empty() == request.promptTokenIds.empty()) {
    fail(ErrorKind::kInvalidInput, "a request needs either messages or prompt_token_ids, but this has {}.",
         request.messages.empty() ? "neither" : "both");
  }
  return request;
}

}  // namespace reprise::cli
