#include "cli/batch_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "cli/json_lines.h"

namespace reprise::cli {
namespace {

using LogitBias = decltype(GenerationSettings::logitBias);

// Edge-LLM's, whatever the model suggests.
constexpr std::string_view kDefaults = R"({"temperature": 1.0, "top_p": 0.8, "top_k": 50, "min_p": 0,
    "repetition_penalty": 1.0, "max_generate_length": 256})";

constexpr std::array<std::string_view, 1> kTuningKeys = {"disable_spec_decode"};
constexpr std::array<std::string_view, 2> kUnsupportedKeys = {"lora_name", "guided_decoding"};
constexpr std::array<std::string_view, 5> kUsualRoles = {"system", "developer", "user", "assistant", "tool"};
constexpr size_t kMostNamed = 20;

template <class Settings, class Visit>
void forEachSetting(Settings& settings, const Visit& visit) {
  visit("temperature", settings.temperature);
  visit("top_k", settings.topK);
  visit("top_p", settings.topP);
  visit("min_p", settings.minP);
  visit("repetition_penalty", settings.repetitionPenalty);
  visit("presence_penalty", settings.presencePenalty);
  visit("frequency_penalty", settings.frequencyPenalty);
  visit("sampling_seed", settings.samplingSeed);
  visit("max_generate_length", settings.maxGenerateLength);
  visit("num_logprobs", settings.numLogprobs);
  visit("ignore_eos", settings.ignoreEos);
  visit("apply_chat_template", settings.applyChatTemplate);
  visit("add_generation_prompt", settings.addGenerationPrompt);
  visit("enable_thinking", settings.enableThinking);
  visit("thinking_budget", settings.thinkingBudget);
  visit("stop", settings.stopStrings);
  visit("logit_bias", settings.logitBias);
}

// These never change an answer.
template <class Visit>
void forEachCacheSetting(GenerationSettings& settings, const Visit& visit) {
  visit("context_cache_lookup_policy", settings.contextCacheLookupPolicy);
  visit("context_cache_commit_policy", settings.contextCacheCommitPolicy);
  visit("save_system_prompt_kv_cache", settings.saveSystemPromptKVCache);
  visit("conversation_id", settings.conversationId);
  visit("cache_salt", settings.cacheSalt);
}

// In the order of each enum.
std::array<std::string_view, 2> namesOf(ContextCacheLookupPolicy /*any*/) { return {"use_cache", "bypass"}; }
std::array<std::string_view, 2> namesOf(ContextCacheCommitPolicy /*any*/) {
  return {"including_generated_tokens", "prefill_state_only"};
}

std::string describe(const Json& value) {
  if (value.is_null()) return "missing";
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  // JSON has no spelling for NaN and the infinities.
  return value.is_number_float() ? fmt::format("{}", value.get<double>()) : printable(toJsonLine(value));
}

[[noreturn]] void refuse(std::string_view key, std::string_view wanted, const Json& value) {
  fail(ErrorKind::kInvalidInput, "{} must be {}, but is {}.", key, wanted, describe(value));
}

const Json& member(const Json& object, const char* key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

template <class T>
T readInteger(std::string_view key, const Json& value) {
  constexpr double kLargestExact = 0x1p53;
  if (value.is_number_unsigned()) {
    if (std::in_range<T>(value.get<uint64_t>())) return value.get<T>();
  } else if (value.is_number_integer()) {
    if (std::in_range<T>(value.get<int64_t>())) return value.get<T>();
  } else if (value.is_number_float() && std::trunc(value.get<double>()) == value.get<double>()) {
    // Data frames write whole numbers as 32.0.
    if (std::abs(value.get<double>()) <= kLargestExact && std::in_range<T>(value.get<int64_t>())) return value.get<T>();
  } else {
    refuse(key, "a whole number", value);
  }
  refuse(key, fmt::format("from 0 to {}", std::numeric_limits<T>::max()), value);
}

template <class T>
T read(std::string_view key, const Json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) refuse(key, "true or false", value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) refuse(key, "a string", value);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!value.is_number()) refuse(key, "a number", value);
  } else {
    return readInteger<T>(key, value);
  }
  return value.get<T>();
}

template <class T, class ReadItem>
std::vector<T> readList(std::string_view key, const Json& value, std::string_view wanted, const ReadItem& readItem) {
  if (!value.is_array()) refuse(key, wanted, value);
  std::vector<T> items;
  for (const Json& item : value) items.push_back(readItem(fmt::format("{}[{}]", key, items.size()), item));
  return items;
}

// Each `fill` checks the value, and keeps it only where the setting is unset.
template <class T>
void fill(std::string_view key, const Json& value, std::optional<T>& setting) {
  setting = setting.value_or(read<T>(key, value));
}

template <class T>
requires std::is_enum_v<T>
void fill(std::string_view key, const Json& value, std::optional<T>& setting) {
  const auto names = namesOf(T{});
  const auto found = std::ranges::find(names, value.is_string() ? value.get<std::string>() : "");
  if (found == names.end()) refuse(key, fmt::format("{}", fmt::join(names, " or ")), value);
  setting = setting.value_or(static_cast<T>(found - names.begin()));
}

// Ids and salts are often numbers.
void fill(std::string_view key, const Json& value, std::optional<std::string>& setting) {
  setting = setting.value_or(value.is_number_integer() ? toJsonLine(value) : read<std::string>(key, value));
}

void fill(std::string_view key, const Json& value, std::vector<std::string>& setting) {
  auto strings = readList<std::string>(key, value.is_string() ? Json::array({value}) : value,
                                       "a string or a list of strings", read<std::string>);
  if (setting.empty()) setting = std::move(strings);
}

void fill(std::string_view key, const Json& value, LogitBias& setting) {
  if (!value.is_object()) refuse(key, "an object from token ids to numbers", value);
  LogitBias biases;
  for (const auto& [text, bias] : value.items()) {
    int32_t id = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
    if (error != std::errc() || end != text.data() + text.size()) {
      refuse(fmt::format("a key of {}", key), "a token id", text);
    }
    biases[id] = read<float>(fmt::format("{}.{}", key, id), bias);
  }
  if (setting.empty()) setting = std::move(biases);
}

void remember(std::vector<std::string>& keys, const std::string& key) {
  if (keys.size() < kMostNamed && std::ranges::count(keys, key) == 0) keys.push_back(key);
}

// `ownKeys` are the caller's to read.
void readSettings(const Json& object, std::initializer_list<std::string_view> ownKeys, GenerationSettings& settings,
                  Oddities& oddities) {
  for (const auto& item : object.items()) {
    const std::string& key = item.key();
    const Json& value = item.value();
    if (value.is_null() || std::ranges::count(ownKeys, key) > 0) continue;
    if (std::ranges::count(kUnsupportedKeys, key) > 0) {
      if (value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty())) continue;
      fail(ErrorKind::kUnsupported, "{} is not supported, and ignoring it would change the answer. Remove it.", key);
    }
    bool known = false;
    const auto fillIfNamed = [&](std::string_view name, auto& setting) {
      if (name != key) return;
      fill(key, value, setting);
      known = true;
    };
    forEachSetting(settings, fillIfNamed);
    forEachCacheSetting(settings, fillIfNamed);
    // Every lone surrogate is decoded to U+FFFD, so different salts would share state.
    if (key == "cache_salt" && value.is_string() &&
        value.get_ref<const std::string&>().find("\uFFFD") != std::string::npos) {
      refuse(key, "valid Unicode with no U+FFFD", value);
    }
    if (!known) remember(std::ranges::count(kTuningKeys, key) > 0 ? oddities.tuningKeys : oddities.unknownKeys, key);
  }
}

void rememberOtherKeys(const Json& object, std::initializer_list<std::string_view> known, Oddities& oddities) {
  for (const auto& item : object.items()) {
    if (std::ranges::count(known, item.key()) == 0) remember(oddities.unknownKeys, item.key());
  }
}

Message::MessageContent readPart(const std::string& key, const Json& part, Oddities& oddities) {
  if (!part.is_object()) refuse(key, "an object with a type", part);
  const auto type = read<std::string>(key + ".type", member(part, "type"));
  if (type != "text") {
    fail(ErrorKind::kUnsupported, "{} is a part of type \"{}\", but only text is supported. Remove it.", key,
         printable(type));
  }
  rememberOtherKeys(part, {"type", "text"}, oddities);
  return {type, read<std::string>(key + ".text", member(part, "text"))};
}

Message readMessage(const std::string& key, const Json& object, Oddities& oddities) {
  if (!object.is_object()) refuse(key, "an object with a role and a content", object);
  rememberOtherKeys(object, {"role", "content"}, oddities);
  const auto role = read<std::string>(key + ".role", member(object, "role"));
  if (std::ranges::count(kUsualRoles, role) == 0) remember(oddities.roles, role);
  const Json& content = member(object, "content");
  if (content.is_string()) return {role, {{"text", content.get<std::string>()}}};
  const auto readItem = [&](const std::string& name, const Json& part) { return readPart(name, part, oddities); };
  return {role, readList<Message::MessageContent>(key + ".content", content, "a string or a list of parts", readItem)};
}

template <class T>
Json toJson(const std::optional<T>& setting) {
  return setting ? Json(*setting) : Json();
}
Json toJson(const std::vector<std::string>& strings) { return strings; }
Json toJson(const LogitBias& biases) { return std::map<int32_t, float>(biases.begin(), biases.end()); }

}  // namespace

int readTopLevel(const Json& object, GenerationSettings& settings, Oddities& oddities) {
  // An adapter that is listed changes nothing until a request names it.
  readSettings(object, {"requests", "batch_size", "available_lora_weights"}, settings, oddities);
  readSettings(parseJson(kDefaults, "the defaults"), {}, settings, oddities);
  const Json& value = member(object, "batch_size");
  const int batchSize = value.is_null() ? 1 : read<int>("batch_size", value);
  if (batchSize < 1) refuse("batch_size", "at least 1", value);
  return batchSize;
}

LLMGenerationRequest::Request readRequest(const Json& object, Oddities& oddities) {
  if (!object.is_object()) refuse("a request", "an object with messages", object);
  LLMGenerationRequest::Request request;
  readSettings(object, {"messages", "prompt_token_ids"}, request, oddities);
  if (const Json& ids = member(object, "prompt_token_ids"); !ids.is_null()) {
    request.promptTokenIds = readList<int32_t>("prompt_token_ids", ids, "a list of token ids", read<int32_t>);
  }
  if (const Json& messages = member(object, "messages"); !messages.is_null()) {
    request.messages = readList<Message>("messages", messages, "a list", [&](const std::string& key, const Json& item) {
      return readMessage(key, item, oddities);
    });
  }
  if (request.messages.empty() == request.promptTokenIds.empty()) {
    fail(ErrorKind::kInvalidInput, "a request needs either messages or prompt_token_ids, but this has {}.",
         request.messages.empty() ? "neither" : "both");
  }
  return request;
}

std::string describeSettings(const GenerationSettings& settings) {
  Json object;
  forEachSetting(settings, [&](const char* name, const auto& setting) { object[name] = toJson(setting); });
  return toJsonLine(object);
}

}  // namespace reprise::cli
