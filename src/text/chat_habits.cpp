#include "text/chat_habits.h"

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>

#include "reprise/error.h"
#include "text/chat_messages.h"
#include "text/chat_template.h"
#include "text/tools/call_format.h"

namespace reprise {
namespace {

constexpr const char* kProbe = "Probe7q";
constexpr const char* kName = "probe_tool";
// Of the shape that Mistral's templates demand.
constexpr const char* kId = "777777777";

Json say(const char* role, const char* text = "Hi") { return makeMessage(role, text); }

Json call(const char* text) {
  Json message = say("assistant", text);
  const Json function = {{"name", kName}, {"arguments", {{"a", 1}}}};
  message["tool_calls"].push_back({{"id", kId}, {"type", "function"}, {"function", function}});
  return message;
}

Json result(const char* text) { return {{"role", "tool"}, {"content", text}, {"name", kName}, {"tool_call_id", kId}}; }

bool holds(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

// Empty where the template objects.
std::string tryChat(const ChatTemplate& chatTemplate, std::initializer_list<Json> messages,
                    const Json* tools = nullptr) {
  try {
    return chatTemplate.render(Json::array_t(messages), {.tools = tools}).text;
  } catch (const Error&) {
    return "";
  }
}

// Each further trial would use up a whole budget too.
bool exhaustsItsBudget(const ChatTemplate& chatTemplate) {
  try {
    chatTemplate.render(Json::array({say("user")}));
    return false;
  } catch (const Error& error) {
    return error.kind() == ErrorKind::kCapacity;
  }
}

const CallFormat* formatOf(const std::string& chat) {
  for (const CallFormat& format : familyCallFormats()) {
    std::string head = format.trigger + format.beforeName + kName + format.afterName;
    std::ranges::replace(head, kIdCharacter, kId[0]);
    if (holds(chat, head)) return &format;
  }
  return nullptr;
}

void probeTools(const ChatTemplate& chatTemplate, ChatHabits& habits) {
  const Json tools = parseJson(R"([{"type": "function", "function": {"name": "probe_tool", "description": "A tool",
      "parameters": {"type": "object", "properties": {"a": {"type": "integer", "description": "A number"}}}}}])",
                               "the probe");
  const auto chat = [&](std::initializer_list<Json> messages) { return tryChat(chatTemplate, messages, &tools); };
  habits.showsTools = holds(chat({say("user")}), kName);
  const std::string loop = chat({say("user"), call(""), result(kProbe)});
  if (habits.showsTools && holds(loop, kProbe)) habits.format = formatOf(loop);
  if (habits.format == nullptr) return;
  habits.needsUser = chat({say("system")}).empty();
  habits.takesUserAfterResult = holds(chat({say("user"), call(""), result("1"), say("user", kProbe)}), kProbe);
  const std::string both = chat({say("user"), call("Text7q"), result(kProbe)});
  habits.showsTextAfterResults = holds(both, "Text7q") && both.find("Text7q") > both.find(kProbe);
}

}  // namespace

ChatHabits probeHabits(const ChatTemplate& chatTemplate) {
  const auto shows = [&](std::initializer_list<Json> messages) {
    return holds(tryChat(chatTemplate, messages), kProbe);
  };
  ChatHabits habits;
  if (exhaustsItsBudget(chatTemplate)) return habits;
  probeTools(chatTemplate, habits);
  // One that cannot even do this is left to give its own error.
  if (!shows({say("user", kProbe)})) return habits;
  habits.needsUser = habits.needsUser || !shows({say("system", kProbe)});
  habits.takesSystem = shows({say("system", kProbe), say("user")});
  habits.takesLaterSystem = shows({say("user"), say("assistant"), say("system", kProbe), say("user")});
  // Many write any role's name, which the model has never seen.
  habits.takesDeveloper = holds(chatTemplate.source(), "developer") && shows({say("developer", kProbe), say("user")});
  habits.takesAnyOrder = shows({say("user"), say("user", kProbe)});
  habits.takesLoneResult = shows({say("user"), say("assistant"), result(kProbe)}) && shows({result(kProbe)});
  return habits;
}

}  // namespace reprise
