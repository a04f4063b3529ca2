#include "api/request_json.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/enum_names.h"
#include "base/error.h"
#include "base/numbers.h"

namespace reprise {
namespace {

using LogitBias = decltype(GenerationSettings::logitBias);
using GuideType = GuidedDecodingParams::GuideType;

constexpr const char* kTemplateKwargs = "chat_template_kwargs";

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

// These change an answer too. A description names them only when set, so that older descriptions stay valid.
template <class Settings, class Visit>
void forEachRareSetting(Settings& settings, const Visit& visit) {
  visit("lora_name", settings.loraWeightsName);
  visit("guided_decoding", settings.guidedDecoding);
  visit("separate_reasoning", settings.separateReasoning);
  visit(kTemplateKwargs, settings.chatTemplateKwargs);
}

// These never change an answer.
template <class Visit>
void forEachSpeedSetting(GenerationSettings& settings, const Visit& visit) {
  visit("context_cache_lookup_policy", settings.contextCacheLookupPolicy);
  visit("context_cache_commit_policy", settings.contextCacheCommitPolicy);
  visit("save_system_prompt_kv_cache", settings.saveSystemPromptKVCache);
  visit("conversation_id", settings.conversationId);
  visit("cache_salt", settings.cacheSalt);
  visit("disable_spec_decode", settings.disableSpecDecode);
}

// Each `fill` checks the value, and keeps it only where the setting is unset.
template <class T>
void fill(const JsonField& value, std::optional<T>& setting) {
  setting = setting.value_or(value.as<T>());
}

template <class T>
requires std::is_enum_v<T>
void fill(const JsonField& value, std::optional<T>& setting) {
  setting = setting.value_or(static_cast<T>(value.choice({kEnumNames<T>.begin(), kEnumNames<T>.end()})));
}

// Ids and salts are often numbers.
void fill(const JsonField& value, std::optional<std::string>& setting) {
  setting = setting.value_or(value.json().is_number_integer() ? value.dump() : value.as<std::string>());
}

void fill(const JsonField& value, std::vector<std::string>& setting) {
  if (!value.isString() && !value.isList()) value.refuse("a string or a list of strings");
  auto strings = value.isString() ? std::vector{value.as<std::string>()} : value.asList<std::string>();
  if (setting.empty()) setting = std::move(strings);
}

void fill(const JsonField& value, LogitBias& setting) {
  if (!value.isObject()) value.refuse("an object from token ids to numbers");
  LogitBias biases;
  for (const auto& [text, bias] : value.members()) {
    const std::optional<int32_t> id = parseAll<int32_t>(text);
    if (!id) JsonField(Json(text), "a key of " + value.path()).refuse("a token id");
    biases[*id] = bias.as<float>();
  }
  if (setting.empty()) setting = std::move(biases);
}

// JSON comes as itself, or already as text.
std::string jsonTextOf(const JsonField& value) { return value.isString() ? value.as<std::string>() : value.dump(); }

std::optional<GuidedDecodingParams> readGuide(GuideType type, const JsonField& value) {
  if (!value.given()) return std::nullopt;
  if (type == GuideType::kJsonObject) {
    return value.isObject() || value.as<bool>() ? std::optional(GuidedDecodingParams{type}) : std::nullopt;
  }
  if (type == GuideType::kChoice) return {{type, Json(value.asList<std::string>()).dump()}};
  return {{type, type == GuideType::kRegex || type == GuideType::kEbnf ? value.as<std::string>() : jsonTextOf(value)}};
}

void fill(const JsonField& value, std::optional<GuidedDecodingParams>& setting) {
  std::optional<GuidedDecodingParams> found;
  for (const auto& [name, field] : value.members()) {
    const std::optional<GuideType> type = enumNamed<GuideType>(name);
    // Ignoring it would leave the answer free.
    if (!type) {
      fail(ErrorKind::kUnsupported, "{} is not supported. Use one of {}.", field.path(),
           fmt::join(kEnumNames<GuideType>, ", "));
    }
    auto guide = readGuide(*type, field);
    if (guide && found) fail(ErrorKind::kInvalidInput, "{} has several guides. Keep one.", value.path());
    if (guide) found = std::move(guide);
  }
  if (!setting) setting = std::move(found);
}

template <class T>
Json toJson(const std::optional<T>& setting) {
  return setting ? Json(*setting) : Json();
}
Json toJson(const std::optional<GuidedDecodingParams>& guide) {
  return guide ? Json::array({guide->type, guide->guide}) : Json();
}
Json toJson(const std::vector<std::string>& strings) { return strings; }
Json toJson(const LogitBias& biases) { return std::map<int32_t, float>(biases.begin(), biases.end()); }

JsonField functionOf(const JsonField& outer) {
  if (!outer.isObject()) outer.refuse("an object");
  if (outer["type"].given() && !outer["type"].is("function")) outer["type"].refuse("\"function\"");
  return outer["function"].given() ? outer["function"] : outer;
}

}  // namespace

bool readSetting(std::string_view key, const JsonField& value, GenerationSettings& settings) {
  // Every lone surrogate is decoded to U+FFFD, so different salts would share state.
  if (key == "cache_salt" && value.isString() && value.as<std::string>().find("\uFFFD") != std::string::npos) {
    value.refuse("valid Unicode with no U+FFFD");
  }
  if (key == kTemplateKwargs && value.given()) {
    if (!value.isObject()) value.refuse("an object");
    if (!settings.chatTemplateKwargs) settings.chatTemplateKwargs = value.dump();
    return true;
  }
  bool known = false;
  const auto fillIfNamed = [&](std::string_view name, auto& setting) {
    if (name != key) return;
    if (value.given()) fill(value, setting);
    known = true;
  };
  forEachSetting(settings, fillIfNamed);
  forEachRareSetting(settings, fillIfNamed);
  forEachSpeedSetting(settings, fillIfNamed);
  return known;
}

std::string describeSettings(const GenerationSettings& settings) {
  Json object;
  forEachSetting(settings, [&](const char* name, const auto& setting) { object[name] = toJson(setting); });
  forEachRareSetting(settings, [&](const char* name, const auto& setting) {
    if (setting) object[name] = toJson(setting);
  });
  return JsonField(object).dump();
}

Tool readTool(const JsonField& tool) {
  const JsonField function = functionOf(tool);
  const JsonField parameters = function["parameters"];
  if (parameters.given() && !parameters.isObject()) parameters.refuse("a JSON schema");
  return {function["name"].as<std::string>(), function["description"].get<std::string>().value_or(""),
          parameters.given() ? parameters.dump() : ""};
}

ToolCall readToolCall(const JsonField& call) {
  const JsonField function = functionOf(call);
  return {call["id"].get<std::string>().value_or(""), function["name"].as<std::string>(),
          function["arguments"].given() ? jsonTextOf(function["arguments"]) : "{}"};
}

ToolChoice readToolChoice(const JsonField& choice, const JsonField& parallel) {
  ToolChoice read{.parallel = parallel.get<bool>().value_or(true)};
  if (choice.isObject()) {
    read.mode = ToolChoice::Mode::kRequired;
    read.name = functionOf(choice)["name"].as<std::string>();
  } else if (choice.is("required")) {
    read.mode = ToolChoice::Mode::kRequired;
  } else if (choice.is("none")) {
    read.mode = ToolChoice::Mode::kNone;
  } else if (choice.given() && !choice.is("auto")) {
    choice.refuse(R"("auto", "none", "required" or an object that names a function)");
  }
  return read;
}

}  // namespace reprise
