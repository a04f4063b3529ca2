#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "api/tools_script.h"
#include "base/files.h"
#include "text/chat_fitting.h"

namespace reprise::testing {
namespace {

struct Family {
  std::string name;
  std::string first;  // how its calls start and end
  std::string last;
  std::vector<std::string> controls;
  std::vector<std::string> words;
  bool native = true;
};

const std::vector<std::string> kQwen{"<tool_call>", "</tool_call>", "<think>", "</think>"};
// The last lets a random answer end a value.
const std::vector<std::string> kXml{"<tool_call>", "</tool_call>", "<think>", "</think>", "\n</parameter>"};
const std::vector<std::string> kLfm{"<|tool_call_start|>", "<|tool_call_end|>"};
const std::vector<std::string> kGemma{"<|tool_call>", "<tool_call|>", "<|\"|>",
                                      "<|channel>",   "<channel|>",   "<|tool_response>"};

class PopularToolCalls : public ::testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(path_)) GTEST_SKIP() << "FetchPopularTemplates has not made " << path_;
  }

  ScriptedModel load() const { return ScriptedModel(readFile(path_, 1 << 20), GetParam().controls, GetParam().words); }

  const std::filesystem::path path_ = REPRISE_POPULAR_TEMPLATES "/" + GetParam().name + ".jinja";
};

TEST_P(PopularToolCalls, AreReadAsTheTemplateWritesThem) {
  const ScriptedModel model = load();
  EXPECT_EQ(!callFormatOf(habitsOf(model.model()), model.model().tokenizer).untrained, GetParam().native);
  expectCallsAsTheTemplateWritesThem(model, GetParam().first, GetParam().last, !GetParam().name.starts_with("llama"));
  expectRandomCallsToBeValid(model);
}

TEST_P(PopularToolCalls, ShowAllOfAnUntidyHistory) {
  ScriptedModel::Request request = requestWithTools();
  const auto result = [](const char* text, const char* id) { return Message{"tool", {{"text", text}}, "", {}, id}; };
  request.messages = {say("developer", "#0"),
                      say("system", "#1"),
                      {"user", {{"text", "#2"}, {"text", "#3"}}},
                      result("#4", "lost"),
                      {.role = "assistant", .toolCalls = {{"a", "write", R"({"text": "#5"})"}, {"b", "now", ""}}},
                      result("#6", "a"),
                      result("#7", "b"),
                      say("system", "#8"),
                      say("user", "#9")};
  const std::string chat = load().format(request);
  size_t at = 0;
  for (char digit = '0'; digit <= '9'; ++digit) {
    at = chat.find(std::string{'#', digit}, at);
    ASSERT_NE(at, std::string::npos) << digit << " in " << chat;
  }
}

TEST_P(PopularToolCalls, TakeATaskThatIsOnlyInTheSystemPrompt) {
  const ScriptedModel model = load();
  ScriptedModel::Request request = requestWithTools();
  request.messages = {say("system", "#0")};
  EXPECT_NE(model.format(request).find("#0"), std::string::npos);
  request.messages.push_back({.role = "assistant", .toolCalls = {{"a", "now", ""}}});
  request.messages.push_back({"tool", {{"text", "#1"}}, "", {}, "a"});
  EXPECT_NE(model.format(request).find("#1"), std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(
    Families, PopularToolCalls,
    ::testing::Values(Family{"qwen2_5", "<tool_call>", "</tool_call>", {}, {"<tool_call>", "</tool_call>"}},
                      Family{"qwen3", "<tool_call>", "</tool_call>", {}, kQwen},
                      Family{"qwen3_5_think", "<tool_call>", "</tool_call>", {}, kXml},
                      Family{"nemotron_3_nano", "<tool_call>", "</tool_call>\n", {}, kXml},
                      Family{"llama3_1", "{\"name\"", "}}"}, Family{"llama3_2", "{\"name\"", "}}"},
                      Family{"mistral_medium_3_5", "[TOOL_CALLS]", "}", {"[TOOL_CALLS]", "[ARGS]"}},
                      Family{"lfm2", kLfm[0], kLfm[1], kLfm}, Family{"lfm2_v2", kLfm[0], kLfm[1], kLfm},
                      Family{"lfm2_2_5", kLfm[0], kLfm[1], kLfm}, Family{"gemma4", kGemma[0], kGemma[1], kGemma},
                      Family{"gemma4_v10", kGemma[0], kGemma[1], kGemma},
                      Family{"gemma3", "<tool_call>", "</tool_call>", {}, {}, false},
                      Family{"mistral", "<tool_call>", "</tool_call>", {}, {}, false},
                      Family{"smollm2", "<tool_call>", "</tool_call>", {}, {}, false}),
    [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace reprise::testing
