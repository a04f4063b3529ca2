#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "server/protocols/chat.h"
#include "server/protocols/generation.h"
#include "server/protocols/hearing.h"
#include "server/protocols/routes.h"
#include "text/detokenizer.h"

// The routes that tell of the model and its vocabulary, and generate nothing.
namespace reprise::server {
namespace {

std::vector<std::string> modelNames(const Service& service) {
  std::vector<std::string> names;
  if (service.writer != nullptr) names = service.writer->adapterNames();
  names.insert(names.begin(), service.modelName);
  return names;
}

std::vector<std::string_view> featuresOf(const Service& service) {
  std::vector<std::string_view> features;
  if (service.writer != nullptr) {
    const OpenedEncoders& encoders = service.writer->model().encoders;
    features.emplace_back("chat");
    if (encoders.vision) features.emplace_back("images");
    if (encoders.hearing) features.emplace_back("hearing");
  }
  if (service.narrator != nullptr) features.emplace_back("spoken_answers");
  if (service.listener != nullptr) features.emplace_back("transcription");
  if (service.speaker != nullptr) features.emplace_back("speech");
  return features;
}

// Both protocols ask on one path, and each ignores the other's keys.
JsonText modelOf(const Service& service, const std::string& name) {
  static const int64_t kFirstAsked = unixSeconds();
  const int context = service.writer != nullptr ? service.writer->plan().limits.context : 0;
  return object({{"id", name},
                 {"object", "model"},
                 {"created", kFirstAsked},
                 {"owned_by", "reprise"},
                 {"parent", nullIfEmpty(name == service.modelName ? "" : service.modelName)},
                 {"max_model_len", context > 0 ? JsonText(context) : nullptr},
                 {"features", list(featuresOf(service))},
                 {"type", "model"},
                 {"display_name", name},
                 {"created_at", "1970-01-01T00:00:00Z"},  // Anthropic's way to say that it is unknown
                 {"lifecycle", "active"},
                 {"max_input_tokens", context > 0 ? JsonText(context - 1) : nullptr}});
}

HttpResponse listTokens(const Service& service, const std::vector<int32_t>& tokens, bool withPieces) {
  const Tokenizer& tokenizer = service.generator().model().tokenizer;
  JsonText pieces = nullptr;
  if (withPieces) {
    std::vector<std::string_view> bytes(tokens.size());
    std::ranges::transform(tokens, bytes.begin(), [&](int32_t id) { return tokenizer.bytes(id); });
    pieces = list(bytes);
  }
  const JsonText body = object({{"count", tokens.size()},
                                {"max_model_len", service.generator().plan().limits.context},
                                {"tokens", list(tokens)},
                                {"token_strs", pieces}});
  return {.body = body.text()};
}

}  // namespace

Outcome listModels(const Service& service, const HttpRequest& /*http*/, const Wake& /*wake*/) {
  std::vector<JsonText> models;
  for (const std::string& name : modelNames(service)) models.push_back(modelOf(service, name));
  return HttpResponse{.body = object({{"object", "list"}, {"data", list(models)}, {"has_more", false}}).text()};
}

Outcome describeModel(const Service& service, const HttpRequest& http, const Wake& /*wake*/) {
  const std::string name = http.path.substr(std::string_view("/v1/models/").size());
  if (std::ranges::count(modelNames(service), name) == 0) throw UnknownModel(service, name);
  return HttpResponse{.body = modelOf(service, name).text()};
}

// With this, lm-eval needs no tokenizer of its own.
Outcome describeTokenizer(const Service& service, const HttpRequest& /*http*/, const Wake& /*wake*/) {
  const OpenedModel& model = service.generator().model();
  const SpecialTokens& special = model.tokenizer.special();
  const auto textOf = [&](std::optional<int32_t> id) { return nullIfEmpty(model.tokenizer.text(id)); };
  const JsonText info =
      object({{"bos_token", textOf(special.bos)},
              {"eos_token", textOf(special.eos)},
              {"pad_token", textOf(special.pad)},
              {"chat_template", nullIfEmpty(model.chatTemplate ? model.chatTemplate->source() : "")}});
  return HttpResponse{.body = info.text()};
}

Outcome tokenize(const Service& service, const HttpRequest& http, const Wake& wake) {
  const Body body(service, http);
  const Tokenizer& tokenizer = service.generator().model().tokenizer;
  Inquiry inquiry = readInquiry(service, http, body);
  const bool withPieces = body["return_token_strs"].get<bool>().value_or(false);
  if (body["messages"].given()) {
    readChat(service, body, inquiry.request);
    return afterHearing(service, Dialect::kOpenAi, std::move(inquiry), wake,
                        [&service, withPieces](const Inquiry& heard) {
                          return listTokens(service, chatPromptOf(service, heard).tokens, withPieces);
                        });
  }
  const Bos bos = body["add_special_tokens"].get<bool>().value_or(true) ? Bos::kIfWanted : Bos::kAsWritten;
  return listTokens(service, tokenizer.encode(body["prompt"].as<std::string>(), {}, bos), withPieces);
}

Outcome detokenize(const Service& service, const HttpRequest& http, const Wake& /*wake*/) {
  const Body body(service, http);
  const OpenedModel& model = service.generator().model();
  if (!body["tokens"].isList()) body["tokens"].refuse("a list of token ids");
  const std::vector<int32_t> tokens = body["tokens"].asList<int32_t>();
  const int size = std::max(model.tokenizer.size(), model.facts.vocabularySize);
  uint64_t bytes = 0;
  for (const int32_t id : tokens) {
    if (id < 0 || id >= size) {
      fail(ErrorKind::kInvalidInput, "tokens has the id {}, but the model's ids are from 0 to {}.", id, size - 1);
    }
    bytes += model.tokenizer.bytes(id).size();
  }
  if (bytes > service.maxBodyBytes) {
    fail(ErrorKind::kInvalidInput, "tokens spell {}, but may spell {}. Send fewer, or raise the server's --max-body.",
         formatBytes(bytes), formatBytes(service.maxBodyBytes));
  }
  return HttpResponse{.body =
                          object({{"prompt", decode(model.tokenizer, tokens, {.keepControlTokens = true})}}).text()};
}

}  // namespace reprise::server
