#include "server/protocols/inquiry.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/prompt_limits.h"
#include "api/reply.h"
#include "api/request_json.h"
#include "api/settings.h"
#include "base/ascii.h"
#include "base/error.h"
#include "base/numbers.h"
#include "formats/json_shape.h"
#include "server/protocols/failure.h"

namespace reprise::server {
namespace {

using GuideType = GuidedDecodingParams::GuideType;

// These are spelt as in the batch file.
constexpr std::array kSharedKeys = {"temperature",
                                    "top_k",
                                    "top_p",
                                    "min_p",
                                    "repetition_penalty",
                                    "presence_penalty",
                                    "frequency_penalty",
                                    "stop",
                                    "logit_bias",
                                    "ignore_eos",
                                    "guided_decoding",
                                    "chat_template_kwargs",
                                    "add_generation_prompt",
                                    "thinking_budget",
                                    "cache_salt",
                                    "context_cache_lookup_policy",
                                    "context_cache_commit_policy",
                                    "disable_spec_decode"};

constexpr std::array<std::pair<std::string_view, GuideType>, 5> kGuideKeys = {{
    {"json", GuideType::kJsonSchema},
    {"regex", GuideType::kRegex},
    {"choice", GuideType::kChoice},
    {"grammar", GuideType::kEbnf},
    {"structural_tag", GuideType::kStructuralTag},
}};

// Tokens of thought.
constexpr std::array<std::pair<std::string_view, int64_t>, 7> kEfforts = {
    {{"none", 0}, {"minimal", 128}, {"low", 512}, {"medium", 2048}, {"high", 8192}, {"xhigh", 32768}, {"max", 131072}}};

// A body that is too deep or too full is refused before it is built.
void checkShape(const Service& service, std::string_view json) {
  const JsonShape most{.values = std::max<size_t>(1 << 20, service.maxBodyBytes / 16),
                       .depth = static_cast<size_t>(service.maxJsonDepth)};
  const JsonShape shape = shapeOfJson(json, most);
  if (shape.values > most.values) {
    fail(ErrorKind::kInvalidInput,
         "the request's JSON has over {} values. Shorten it, or raise the server's --max-body, which allows one in 16 "
         "bytes.",
         withCommas(static_cast<int64_t>(most.values)));
  }
  if (shape.depth > most.depth) {
    fail(ErrorKind::kInvalidInput,
         "the request's JSON is nested deeper than {} levels. Flatten it, or raise the server's --max-json-depth.",
         most.depth);
  }
}

void chooseModel(const Service& service, const JsonField& field, Inquiry& inquiry) {
  const std::vector<std::string> adapters = service.generator().adapterNames();
  const std::string name = field.get<std::string>().value_or("");
  const bool isAdapter = std::ranges::count(adapters, name) > 0;
  // With one model there is no doubt about which is meant.
  if (!isAdapter && !adapters.empty() && !name.empty() && name != service.modelName) throw UnknownModel(service, name);
  inquiry.model = isAdapter ? name : service.modelName;
  inquiry.request.loraWeightsName = isAdapter ? name : "";
}

void setGuide(const JsonField& field, GuideType type, std::string guide, GenerationSettings& settings) {
  if (settings.guidedDecoding) {
    fail(ErrorKind::kInvalidInput, "{} is a second guide, but an answer can follow only one. Remove it.", field.path());
  }
  settings.guidedDecoding = {type, std::move(guide)};
}

// vLLM's keys, old and new.
void readGuides(const Body& body, GenerationSettings& settings) {
  const JsonField outputs = body["structured_outputs"];
  for (const auto& [key, type] : kGuideKeys) {
    for (const JsonField& field : {body[fmt::format("guided_{}", key)], outputs[key]}) {
      if (!field.given()) continue;
      const bool isText = field.isString() || type == GuideType::kRegex || type == GuideType::kEbnf;
      setGuide(field, type, isText ? field.as<std::string>() : field.dump(), settings);
    }
  }
  if (const JsonField any = outputs["json_object"]; any.get<bool>().value_or(false)) {
    setGuide(any, GuideType::kJsonObject, "", settings);
  }
  readFormat(body["response_format"], settings);
}

void readSettings(const Body& body, GenerationSettings& settings) {
  for (const std::string_view key : kSharedKeys) readSetting(key, body[key], settings);
  // vLLM's way to say that there is no limit.
  if (settings.topK == -1) settings.topK = 0;
  if (const JsonField seed = body["seed"]; seed.given()) {
    settings.samplingSeed = seed.json().is_number_unsigned() ? seed.as<uint64_t>() : seed.as<int64_t>();
  }
  settings.enableThinking = body["chat_template_kwargs"]["enable_thinking"].get<bool>();
  readSetting("enable_thinking", body["enable_thinking"], settings);
  readSetting("conversation_id", body["conversation_params"]["conversation_id"], settings);
}

void readHeaders(const Service& service, const HttpRequest& http, GenerationSettings& settings) {
  if (!http.tenant.empty()) {
    // No UTF-8 holds this byte, so no client's salt can pass for another tenant's.
    settings.cacheSalt = settings.cacheSalt.value_or(service.defaults.cacheSalt.value_or("")) + '\xFF' + http.tenant;
  }
  const auto session = http.headers.find("x-session-id");
  if (!settings.conversationId && session != http.headers.end()) settings.conversationId = session->second;
}

// Clients send blocks that stand alone, and templates join them with nothing. The break opens the later part, so that a
// part added to a message leaves the prefix as it was.
void separateParts(std::vector<Message>& messages) {
  for (Message& message : messages) {
    char last = ' ';
    for (Message::MessageContent& part : message.contents) {
      std::string& text = part.content;
      if (part.type != "text") last = ' ';
      if (text.empty()) continue;
      if (!isWhiteSpace(last) && !isWhiteSpace(text.front())) text.insert(0, 1, '\n');
      last = text.back();
    }
  }
}

void completeChat(const Service& service, std::vector<Message>& messages) {
  separateParts(messages);
  if (service.systemPrompt.empty() || messages.empty()) return;
  if (messages.front().role == "system" || messages.front().role == "developer") return;
  messages.insert(messages.begin(), {"system", {{"text", service.systemPrompt}}});
}

}  // namespace

Body::Body(const Service& service, const HttpRequest& http) {
  checkShape(service, http.body);
  json_ = std::make_shared<const Json>(parseJson(http.body, "the request"));
  if (!json_->is_object()) root().refuse("an object");
}

Inquiry readInquiry(const Service& service, const HttpRequest& http, const Body& body) {
  Inquiry inquiry{.streams = body["stream"].get<bool>().value_or(false)};
  chooseModel(service, body["model"], inquiry);
  readSettings(body, inquiry.request);
  readHeaders(service, http, inquiry.request);
  readGuides(body, inquiry.request);
  return inquiry;
}

Replies serveChat(const Service& service, const Inquiry& inquiry, int choices, const Wake& wake) {
  Generator::Request request = inquiry.request;
  request.separateReasoning = true;
  completeChat(service, request.messages);
  return service.generator().serve(request, service.defaults,
                                   {.choices = choices,
                                    .thinkAsTemplateSays = true,
                                    .wake = wake,
                                    .answerStart = inquiry.answerStart,
                                    .keepsHidden = inquiry.spoken,
                                    .maxClipSeconds = service.maxAudioSeconds});
}

Prompt chatPromptOf(const Service& service, const Inquiry& inquiry) {
  Generator::Request request = inquiry.request;
  completeChat(service, request.messages);
  GenerationSettings settings = withFallback(request, service.defaults);
  if (settings.thinkingBudget) settings = withThinkingDecided(std::move(settings));
  return makePrompt(service.generator().model(), request, settings,
                    {.answerStart = inquiry.answerStart, .maxClipSeconds = service.maxAudioSeconds});
}

std::vector<JsonField> readFilledList(const JsonField& field) {
  if (!field.isList()) field.refuse("a list");
  std::vector<JsonField> items = field.items();
  if (items.empty()) fail(ErrorKind::kInvalidInput, "{} is empty. Give it at least one item.", field.path());
  return items;
}

std::vector<JsonField> readMessageList(const JsonField& field) {
  if (field.isList()) checkMessageCount(field.json().size());
  return readFilledList(field);
}

void readEffort(const JsonField& effort, GenerationSettings& settings) {
  if (!effort.given()) return;
  const auto* const found = std::ranges::find_if(kEfforts, [&](const auto& row) { return effort.is(row.first); });
  if (found == kEfforts.end()) effort.refuse("none, minimal, low, medium, high, xhigh or max");
  settings.thinkingBudget = found->second;
  if (found->second == 0) settings.enableThinking = false;
}

// Chat completions nest the schema one level deeper than the other protocols.
void readFormat(const JsonField& format, GenerationSettings& settings) {
  const JsonField type = format["type"];
  if (!format.given() || type.is("text")) return;
  // llama.cpp's clients give a schema under this type.
  if (type.is("json_object") && !format["schema"].given())
    return setGuide(format, GuideType::kJsonObject, "", settings);
  if (type.is("structural_tag")) return setGuide(format, GuideType::kStructuralTag, format.dump(), settings);
  if (!type.is("json_schema") && !type.is("json_object"))
    type.refuse("text, json_object, json_schema or structural_tag");
  const JsonField schema = (format["json_schema"].given() ? format["json_schema"] : format)["schema"];
  if (!schema.isObject()) schema.refuse("an object");
  setGuide(format, GuideType::kJsonSchema, schema.dump(), settings);
}

void refuseUnsupported(const JsonField& field, std::string_view fix) {
  fail(ErrorKind::kUnsupported, "{} is not supported. {}", field.path(), fix);
}

}  // namespace reprise::server
