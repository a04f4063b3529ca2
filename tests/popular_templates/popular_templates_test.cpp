#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.h"
#include "base/hash.h"
#include "reprise/error.h"
#include "text/chat_template.h"

namespace reprise {
namespace {

// Gives the digest of the text, or "error", and something to show if that is wrong.
std::pair<std::string, std::string> outcomeOf(const ChatTemplate& chatTemplate, const Json& chat) {
  ChatOptions options{.tools = chat.contains("tools") ? &chat["tools"] : nullptr,
                      .addGenerationPrompt = chat["add_generation_prompt"]};
  if (chat.contains("enable_thinking")) options.enableThinking = chat["enable_thinking"].get<bool>();
  try {
    const std::string text = chatTemplate.render(chat["messages"], options).text;
    return {Hasher().add(text).finishHex().substr(0, 8), text};
  } catch (const Error& error) {
    return {"error", error.what()};
  }
}

class PopularTemplates : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << "FetchPopularTemplates has not filled " << folder_;
  }

  ChatTemplate load(const std::string& name) const {
    const std::string source = readFile(folder_ / (name + ".jinja"), 1 << 20);
    return {{.standard = fixture_["fixed_date"].get<std::string>() + source}, fixture_["special_tokens"]};
  }

  const std::filesystem::path folder_ = REPRISE_POPULAR_TEMPLATES;
  const Json fixture_ = readJsonFile(REPRISE_FIXTURES "/templates/popular.json");
};

TEST_F(PopularTemplates, RenderWhatTransformersDoes) {
  ASSERT_GE(fixture_["digests"].size(), 8U);
  for (const auto& [name, digests] : fixture_["digests"].items()) {
    const ChatTemplate chatTemplate = load(name);
    std::istringstream expectations(digests.get<std::string>());
    for (const Json& chat : fixture_["chats"]) {
      std::string expected;
      expectations >> expected;
      const auto [digest, shown] = outcomeOf(chatTemplate, chat);
      EXPECT_EQ(digest, expected) << name << " renders " << chat["messages"] << " as\n" << shown;
    }
  }
}

TEST_F(PopularTemplates, MarkUsersTextAndNothingElse) {
  // Not a control token, since some templates rewrite those.
  const std::string typed = "héllo, assistant";
  const Json inParts = {{{"type", "text"}, {"text", "hél"}}, {{"type", "text"}, {"text", "lo, assistant"}}};
  for (const auto& [name, digests] : fixture_["digests"].items()) {
    if (digests.get<std::string>().starts_with("error")) continue;
    for (const Json& content : {Json(typed), inParts}) {
      const RenderedChat chat = load(name).render(Json::array({{{"role", "user"}, {"content", content}}}));
      std::string marked;
      for (const ByteRange range : chat.plain) marked += chat.text.substr(range.begin, range.end - range.begin);
      EXPECT_EQ(marked, typed) << name << " renders\n" << chat.text;
    }
  }
}

TEST_F(PopularTemplates, RenderThousandsOfMessages) {
  Json messages = Json::array();
  for (int i = 0; i <= 2000; ++i) {
    messages.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", "Message " + std::to_string(i)}});
  }
  for (const char* name : {"deepseekv3", "gemma3", "gemma4", "glm4moe", "gptoss", "llama3_1", "mistral", "qwen3"}) {
    EXPECT_EQ(load(name).render(messages).plain.size(), messages.size()) << name;
  }
}

}  // namespace
}  // namespace reprise
