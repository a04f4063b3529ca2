#include "text/chat_fitting.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>

#include "text/chat_messages.h"

// In quadratic time these would take many minutes.
namespace reprise {
namespace {

constexpr size_t kMany = 50'000;

TEST(ChatFitting, JoinsVeryManyTurnsToOneWithAnImage) {
  Json messages = Json::array_t(kMany + 1, makeMessage("user", "b"));
  messages[0]["content"] = Json::array_t(kMany, {{"type", "text"}, {"text", "a"}});
  messages[0]["content"].push_back({{"type", "image"}});
  Json tools = Json::array();
  fitChat({.takesAnyOrder = false}, genericCallFormat(), messages, tools);
  ASSERT_EQ(messages.size(), 1U);
  const Json& parts = messages[0]["content"];
  ASSERT_EQ(parts.size(), 3 * kMany + 1);
  EXPECT_EQ(parts[kMany]["type"], "image");
  EXPECT_EQ(parts[3 * kMany - 1]["text"], "\n\n");
  EXPECT_EQ(parts[3 * kMany]["text"], "b");
}

TEST(ChatFitting, PutsEachOfVeryManyCallsBeforeItsResult) {
  const CallFormat& oneCallATurn = *std::ranges::find(familyCallFormats(), true, &CallFormat::onlyAtStart);
  Json messages = Json::array({makeMessage("assistant", "")});
  for (size_t call = 0; call < kMany; ++call) {
    const std::string id = std::to_string(call);
    messages[0]["tool_calls"].push_back({{"id", id}, {"function", {{"name", "f" + id}}}});
    // The first call's result, and then the others' from the last one back.
    messages.push_back({{"role", "tool"}, {"tool_call_id", std::to_string((kMany - call) % kMany)}});
  }
  Json tools = Json::array();
  fitChat({.format = &oneCallATurn}, oneCallATurn, messages, tools);
  ASSERT_EQ(messages.size(), 2 * kMany);
  for (size_t at = 0; at < messages.size(); at += 2) {
    const Json& calls = messages[at]["tool_calls"];
    ASSERT_EQ(calls.size(), 1U);
    ASSERT_EQ(calls[0]["id"], messages[at + 1]["tool_call_id"]);
    ASSERT_EQ(calls[0]["function"]["name"], messages[at + 1]["name"]);
  }
}

}  // namespace
}  // namespace reprise
