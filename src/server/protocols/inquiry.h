#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/generator.h"
#include "api/prompt.h"
#include "formats/json_field.h"
#include "server/service.h"

// What the protocols' requests have in common.
namespace reprise::server {

inline constexpr int kMaxChoices = 128;  // of one request, over all its prompts
inline constexpr int kMaxTopLogprobs = 20;

// A JSON object of bounded depth and size.
class Body {
 public:
  Body(const Service& service, const HttpRequest& http);

  JsonField root() const { return JsonField(*json_); }
  JsonField operator[](std::string_view key) const { return root()[key]; }

 private:
  std::shared_ptr<const Json> json_;
};

// What every protocol is translated to.
struct Inquiry {
  Generator::Request request;
  std::string model;  // the one that answers
  bool streams = false;
  std::string answerStart;  // written for the model, which goes on from it
  bool spoken = false;
};

using Replies = std::vector<std::unique_ptr<Reply>>;

// Reads the keys that mean the same on every route: the model, sampling, guides and the cache.
Inquiry readInquiry(const Service& service, const HttpRequest& http, const Body& body);

Replies serveChat(const Service& service, const Inquiry& inquiry, int choices, const Wake& wake);
// The prompt that serveChat would compute.
Prompt chatPromptOf(const Service& service, const Inquiry& inquiry);

// The items of a list that must have some.
std::vector<JsonField> readFilledList(const JsonField& field);
// The same, and no longer than a prompt may be.
std::vector<JsonField> readMessageList(const JsonField& field);
void readEffort(const JsonField& effort, GenerationSettings& settings);
void readFormat(const JsonField& format, GenerationSettings& settings);

[[noreturn]] void refuseUnsupported(const JsonField& field, std::string_view fix);

}  // namespace reprise::server
