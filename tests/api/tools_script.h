#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "api/answer_rules.h"
#include "api/opened_model.h"
#include "api/prompt.h"
#include "formats/json.h"
#include "support/temp_dir.h"

namespace reprise::testing {

// What an answer came to, as the engine would run it and a client would read it.
struct Scripted {
  std::vector<int32_t> tokens;  // up to the first that was not allowed
  bool allowed = true;
  bool mayEnd = false;
  std::string stream;  // the text that the parser is given
  AnswerParser parser;
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> calls;  // the complete ones
  size_t begunCalls = 0;

  // Feeds a fresh parser chunks of 1 to `longest` bytes.
  void parse(FinishReason reason, size_t longest, unsigned seed = 0) {
    reasoning = text = "";
    calls.clear();
    AnswerParser reader = parser;
    std::mt19937 random(seed);
    std::vector<ToolCall> begun;
    for (size_t at = 0, length = 0; at <= stream.size(); at += length) {
      length = at < stream.size() ? std::min(1 + random() % longest, stream.size() - at) : 1;
      StreamChunk chunk{.finishReason = at < stream.size() ? FinishReason::kNotFinished : reason};
      at < stream.size() ? reader.push(stream.substr(at, length), chunk) : reader.finish(chunk);
      reasoning += chunk.reasoning;
      text += chunk.text;
      for (const ToolCallDelta& delta : chunk.toolCalls) {
        ASSERT_EQ(delta.index, std::ssize(begun) - (delta.part.id.empty() ? 1 : 0));
        if (!delta.part.id.empty()) begun.push_back({delta.part.id, delta.part.name});
        begun.back().arguments += delta.part.arguments;
        if (delta.complete) calls.push_back(begun.back());
      }
    }
    begunCalls = begun.size();
  }
};

// A tiny model with another template and further tokens, whose answers are dictated and not computed.
class ScriptedModel {
 public:
  using Request = LLMGenerationRequest::Request;

  explicit ScriptedModel(const std::string& chatTemplate, const std::vector<std::string>& controls = {},
                         const std::vector<std::string>& words = {})
      : model_(open(chatTemplate, controls, words)), rules_(model_) {}

  const OpenedModel& model() const { return model_; }
  Prompt prompt(const Request& request) const { return makePrompt(model_, request, request); }
  std::string format(const Request& request) const { return prompt(request).formatted.formattedCompleteRequest; }

  // A control token that is written in the text counts as such.
  Scripted answer(const Request& request, const std::string& text, FinishReason reason = FinishReason::kEndId) const {
    return answer(request, model_.tokenizer.encode(text), reason);
  }

  Scripted answer(const Request& request, const std::vector<int32_t>& tokens,
                  FinishReason reason = FinishReason::kEndId) const {
    size_t next = 0;
    return run(request, reason, [&](Job&) { return next < tokens.size() ? tokens[next++] : -1; });
  }

  // Takes allowed tokens at random, and those that close something more often, until the answer may end.
  Scripted sample(const Request& request, unsigned seed) const {
    std::mt19937 random(seed);
    std::vector<int32_t> closers = model_.tokenizer.encode("\"}])\n,'");
    for (int32_t id = kFirstAdded; id < model_.tokenizer.size(); ++id) closers.push_back(id);
    return run(request, FinishReason::kEndId, [&](Job& job) {
      if (mayEnd(job)) return -1;
      while (true) {
        const auto token = static_cast<int32_t>(random() % 2 == 0 ? closers[random() % closers.size()]
                                                                  : random() % model_.facts.vocabularySize);
        if (allows(job, token)) return token;
      }
    });
  }

 private:
  static constexpr int32_t kFirstAdded = 300;

  static bool allows(Job& job, int32_t token) {
    return !job.constraint || (job.constraint->allowed()[token / 32] >> token % 32 & 1) != 0;
  }

  bool mayEnd(Job& job) const {
    return (job.constraint && job.constraint->finished()) || allows(job, model_.endTokens.front());
  }

  template <class Next>
  Scripted run(const Request& request, FinishReason reason, Next next) const {
    const Prompt made = prompt(request);
    Job job{.prompt = made.tokens};
    Scripted result{.parser = rules_.apply(request, request, rules_.grammarsOf(request, request), made, job)};
    while (true) {
      const bool forced = job.thinking && job.thinking->mustClose();
      const int32_t token = forced ? job.thinking->closeTag : next(job);
      if (token < 0) break;
      result.allowed = (forced || allows(job, token)) && !(job.constraint && job.constraint->finished());
      if (!result.allowed) break;
      if (job.thinking) job.thinking->observe(token);
      if (job.constraint) job.constraint->accept(token);
      result.tokens.push_back(token);
      result.stream += job.text->push(token);
    }
    result.stream += job.text->finish();
    result.mayEnd = result.allowed && mayEnd(job);
    result.parse(reason, 1 << 20);
    return result;
  }

  OpenedModel open(const std::string& chatTemplate, const std::vector<std::string>& controls,
                   const std::vector<std::string>& words) {
    std::filesystem::copy(REPRISE_FIXTURES "/models/qwen3", folder_.path());
    Json tokenizer = readJsonFile(folder_.path() / "tokenizer.json");
    int id = kFirstAdded;
    for (const auto* list : {&controls, &words}) {
      for (const std::string& text : *list) {
        tokenizer["added_tokens"].push_back(
            {{"id", id++}, {"content", text}, {"special", list == &controls}, {"normalized", false}});
      }
    }
    folder_.write("tokenizer.json", tokenizer.dump());
    folder_.write("tokenizer_config.json", R"({"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"})");
    folder_.write("chat_template.jinja", chatTemplate);
    return openModel({.model = folder_.path().string()});
  }

  TempDir folder_;
  OpenedModel model_;
  AnswerRules rules_;
};

inline Message say(const char* role, const std::string& text) { return {role, {{"text", text}}}; }

// Its properties are in the order of their names, which every template keeps.
inline ScriptedModel::Request requestWithTools() {
  ScriptedModel::Request request;
  request.messages = {say("system", "Be brief."), say("user", "Save it.")};
  request.tools = {{"now", "Tells the time"}, {"write", "Writes a file", R"({"type": "object", "properties": {
      "append": {"type": "boolean"},
      "lines": {"type": "array", "items": {"type": "integer", "minimum": 1}, "maxItems": 3},
      "mode": {"type": "string", "enum": ["7", "it's"]},
      "owner": {"type": "object", "properties": {"id": {"type": "string", "pattern": "^[a-z]{2}$"}}},
      "tag": {"anyOf": [{"type": "string", "maxLength": 4}, {"type": "null"}]},
      "text": {"type": "string", "minLength": 1}}, "required": ["text"]})"}};
  return request;
}

inline void expectValidCall(const ToolCall& call) {
  SCOPED_TRACE(call.name + call.arguments);
  Json arguments = Json::parse(call.arguments);
  if (call.name == "now") {
    EXPECT_EQ(arguments, Json::object());
    return;
  }
  EXPECT_EQ(call.name, "write");
  EXPECT_NE(arguments.at("text").get<std::string>(), "");
  EXPECT_TRUE(arguments.value("append", Json(true)).is_boolean());
  EXPECT_LE(arguments.value("lines", Json::array()).size(), 3U);
  for (const Json& line : arguments.value("lines", Json::array())) EXPECT_GE(line.get<int64_t>(), 1);
  EXPECT_TRUE(arguments.value("mode", "7") == "7" || arguments["mode"] == "it's");
  EXPECT_EQ(arguments.value("owner", Json::object()).value("id", "ab").size(), 2U);
  EXPECT_TRUE(arguments["tag"].is_null() || arguments["tag"].is_string());
}

// The template is the reference: what it writes for calls in the history must be allowed as an answer, and read back as
// those calls.
inline void expectCallsAsTheTemplateWritesThem(const ScriptedModel& model, const std::string& first,
                                               const std::string& last, bool parallel = true) {
  std::vector<ToolCall> calls{{"a", "write", R"({"append": true, "lines": [1, 20], "mode": "7", "owner": {"id": "ab"},
      "tag": null, "text": "\n  é <b>\"1\"</b>\t\n"})"}};
  if (parallel) calls.push_back({"b", "now", "{}"});
  const ScriptedModel::Request request = requestWithTools();
  ScriptedModel::Request next = request;
  next.messages.push_back({.role = "assistant", .toolCalls = calls});
  for (const ToolCall& call : calls) next.messages.push_back({"tool", {{"text", "Done!"}}, "", {}, call.id});
  const std::string chat = model.format(next);
  SCOPED_TRACE(chat);
  ASSERT_NE(chat.find("Done!"), std::string::npos);
  const size_t begin = chat.find(first, chat.find("Save it."));
  const size_t end = chat.rfind(last, chat.find("Done!")) + last.size();
  const bool thinks = model.format(request).ends_with("<think>\n");
  const std::string written = (thinks ? "\n</think>\n\n" : "") + chat.substr(begin, end - begin);

  Scripted answer = model.answer(request, written);
  ASSERT_TRUE(answer.mayEnd) << "after " << answer.stream;
  for (unsigned seed = 0; seed < 10; ++seed) {
    answer.parse(FinishReason::kEndId, 1 + seed, seed);
    EXPECT_EQ(answer.text + answer.reasoning, "");
    ASSERT_EQ(answer.calls.size(), calls.size());
    for (size_t i = 0; i < calls.size(); ++i) {
      EXPECT_EQ(answer.calls[i].name, calls[i].name);
      EXPECT_EQ(Json::parse(answer.calls[i].arguments), Json::parse(calls[i].arguments));
    }
  }
}

inline void expectRandomCallsToBeValid(const ScriptedModel& model) {
  ScriptedModel::Request request = requestWithTools();
  request.toolChoice.mode = ToolChoice::Mode::kRequired;
  request.thinkingBudget = 3;
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Scripted answer = model.sample(request, seed);
    EXPECT_EQ(answer.calls.size(), answer.begunCalls) << answer.stream;
    EXPECT_FALSE(answer.calls.empty()) << answer.stream;
    EXPECT_EQ(answer.text, "");
    for (const ToolCall& call : answer.calls) expectValidCall(call);
  }
}

}  // namespace reprise::testing
