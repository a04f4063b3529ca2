#include "text/chat_fitting.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "text/chat_messages.h"
#include "text/grammar/notation.h"

namespace reprise {
namespace {

constexpr size_t kShortIdLength = 9;
constexpr const char* kBlankLine = "\n\n";

bool is(const Json& message, const char* role) { return message["role"] == role; }
bool isInstruction(const Json& message) { return is(message, "system") || is(message, "developer"); }
bool hasCalls(const Json& message) { return message.contains("tool_calls"); }

bool isEmptyText(const Json& content) { return content.is_string() && content.get_ref<const std::string&>().empty(); }

void appendParts(Json& parts, const Json& content) {
  if (content.is_array()) parts.insert(parts.end(), content.begin(), content.end());
  if (content.is_string() && !isEmptyText(content)) parts.push_back({{"type", "text"}, {"text", content}});
}

void appendAsParts(Json& content, const Json& more, const char* separator) {
  if (!content.is_array()) {
    const Json text = std::exchange(content, Json::array());
    appendParts(content, text);
  }
  if (!content.empty() && !isEmptyText(more)) appendParts(content, separator);
  appendParts(content, more);
}

// Text alone becomes one string. Anything else keeps its place among the parts.
void append(Json& message, const Json& more, const char* separator = kBlankLine) {
  Json& content = message["content"];
  if (!isOnlyText(content) || !isOnlyText(more)) return appendAsParts(content, more, separator);
  const std::string text = contentText(more);
  if (!content.is_string()) content = contentText(content);
  auto& joined = content.get_ref<std::string&>();
  if (!joined.empty() && !text.empty()) joined += separator;
  joined += text;
}

std::string describeTools(const Json& tools) {
  std::string text = "You have these tools:\n";
  for (const Json& tool : tools) text += spacedJson(tool["function"]) + "\n";
  return text +
         "\nWhen a tool can help, reply with a call in this form:\n"
         "<tool_call>\n{\"name\": \"tool name\", \"arguments\": {\"parameter\": \"value\"}}\n</tool_call>";
}

// In plain words, since a small model answers tags by copying them.
Json describeResult(const Json& message) {
  Json described = makeMessage("user", "The tool returned:\n");
  append(described, message["content"], "");
  append(described, "Use this result to answer.");
  return described;
}

// Only for the two formats that callFormatOf gives to a template which writes no calls.
void writeCalls(const CallFormat& format, Json& message) {
  std::string calls;
  for (const Json& call : message["tool_calls"]) {
    const Json& function = call["function"];
    calls += calls.empty() ? format.beforeName : format.beforeNextName;
    calls += function["name"].get<std::string>() + format.afterName;
    if (format.notation == Notation::kJson) {
      calls += spacedJson(function["arguments"]).substr(1) + format.afterArguments;
      continue;
    }
    const char* separator = "";
    for (const auto& [key, value] : function["arguments"].items()) {
      calls += fmt::format("{}{}={}", std::exchange(separator, ", "), key, pythonText(value));
    }
    calls += ')';
  }
  message.erase("tool_calls");
  if (format.notation == Notation::kJson) return append(message, format.trigger + calls, "");
  message[kWrittenCalls] = {format.trigger, calls, format.close};
}

void shortenId(Json& id) { id = Hasher().add(id.get<std::string>()).finishHex().substr(0, kShortIdLength); }

// Builds the new chat, a message at a time.
class Fitter {
 public:
  Fitter(const ChatHabits& habits, const CallFormat& format, bool usesTools)
      : habits_(habits),
        format_(format),
        generic_(usesTools && format.untrained),
        needsUser_(usesTools && habits.needsUser) {}

  void add(Json message) {
    if (is(message, "tool")) return addResult(std::move(message));
    flushCalls();
    names_.clear();
    namesById_.clear();
    if (isInstruction(message)) return addInstruction(std::move(message));
    if (hasCalls(message)) return addCalls(std::move(message));
    addTurn(std::move(message));
  }

  Json finish() {
    flushCalls();
    if (needsUser_ && chat_.size() == 1 && isInstruction(chat_[0])) chat_.push_back(makeMessage("user", ""));
    return std::move(chat_);
  }

 private:
  // A message that is known to hold more than text is not searched again for each turn that joins it.
  void appendToLast(const Json& more) {
    if (sizeWhenMixed_ == chat_.size()) return appendAsParts(chat_.back()["content"], more, kBlankLine);
    append(chat_.back(), more);
    if (chat_.back()["content"].is_array()) sizeWhenMixed_ = chat_.size();
  }

  void addInstruction(Json message) {
    if (!habits_.takesDeveloper) message["role"] = "system";
    if (habits_.takesSystem && (chat_.empty() || habits_.takesLaterSystem)) return chat_.push_back(std::move(message));
    if (chat_.size() == 1 && isInstruction(chat_[0])) return appendToLast(message["content"]);
    message["role"] = "user";
    addTurn(std::move(message));
  }

  void addTurn(Json message) {
    const bool opens = chat_.empty() || isInstruction(chat_.back());
    if (!opens) {
      Json& last = chat_.back();
      const bool repeats = !habits_.takesAnyOrder && last["role"] == message["role"] && !hasCalls(last);
      if (repeats || (!habits_.takesUserAfterResult && is(last, "tool") && is(message, "user"))) {
        appendToLast(message["content"]);
        if (hasCalls(message)) last["tool_calls"] = std::move(message["tool_calls"]);
        return;
      }
    } else if ((needsUser_ || !habits_.takesAnyOrder) && is(message, "assistant")) {
      chat_.push_back(makeMessage("user", ""));
    }
    chat_.push_back(std::move(message));
  }

  void addCalls(Json message) {
    for (const Json& call : message["tool_calls"]) {
      names_.push_back(call["function"]["name"].get<std::string>());
      namesById_.try_emplace(call["id"].get<std::string>(), names_.back());
    }
    results_ = 0;
    if (habits_.format == nullptr) {
      writeCalls(format_, message);
      return addTurn(std::move(message));
    }
    if (habits_.showsTextAfterResults) {
      // There it would end the turn that the model is to go on with. As a thought it keeps its place.
      Json thought = makeMessage("assistant", message.value("reasoning_content", ""));
      append(thought, contentText(std::exchange(message["content"], "")));
      message["reasoning_content"] = std::move(thought["content"]);
    }
    Json& calls = message["tool_calls"];
    if (format_.shortIds) std::ranges::for_each(calls, [](Json& call) { shortenId(call["id"]); });
    if (format_.beforeNextName.empty()) {
      // Each further call gets a turn of its own, just before its result.
      for (size_t place = 1; place < calls.size(); ++place) {
        waitingById_.emplace(calls[place]["id"].get<std::string>(), place);
        waiting_.emplace(place, std::move(calls[place]));
      }
      calls.erase(calls.begin() + 1, calls.end());
    }
    addTurn(std::move(message));
  }

  void addWaitingCall(size_t place) {
    Json message = makeMessage("assistant", "");
    message["tool_calls"].push_back(std::move(waiting_[place]));
    waiting_.erase(place);
    chat_.push_back(std::move(message));
  }

  void flushCalls() {
    while (!waiting_.empty()) addWaitingCall(waiting_.begin()->first);
    waitingById_.clear();
  }

  void addResult(Json message) {
    if (generic_ || (names_.empty() && !habits_.takesLoneResult)) {
      Json described = describeResult(message);
      const bool followsResult = !names_.empty() && results_++ > 0;
      return followsResult ? appendToLast(described["content"]) : addTurn(std::move(described));
    }
    const auto id = message["tool_call_id"].get<std::string>();
    if (!names_.empty()) {
      const auto found = namesById_.find(id);
      message["name"] = found != namesById_.end() ? found->second : names_[std::min(results_, names_.size() - 1)];
      ++results_;
    }
    // Of calls that share an id, the first.
    if (const auto call = waitingById_.lower_bound(id); call != waitingById_.end() && call->first == id) {
      addWaitingCall(call->second);
      waitingById_.erase(call);
    }
    if (format_.shortIds) shortenId(message["tool_call_id"]);
    chat_.push_back(std::move(message));
  }

  const ChatHabits& habits_;
  const CallFormat& format_;
  bool generic_;
  bool needsUser_;
  Json chat_ = Json::array();
  size_t sizeWhenMixed_ = 0;        // of the chat, when its last message was found to hold more than text
  std::vector<std::string> names_;  // of the calls that a result may now answer
  std::map<std::string, std::string> namesById_;
  size_t results_ = 0;              // that have come for them
  std::map<size_t, Json> waiting_;  // those of them that are not yet written, by place
  std::multimap<std::string, size_t> waitingById_;
};

}  // namespace

const CallFormat& callFormatOf(const ChatHabits& habits, const Tokenizer& tokenizer) {
  if (habits.format != nullptr) return *habits.format;
  // The first templates of LFM2 list the tools, but expect calls in a message's text.
  return habits.showsTools && tokenizer.find(pythonCallFormat().trigger) ? pythonCallFormat() : genericCallFormat();
}

void fitChat(const ChatHabits& habits, const CallFormat& format, Json& messages, Json& tools) {
  Fitter fitter(habits, format, !tools.empty() || std::any_of(messages.begin(), messages.end(), hasCalls));
  if (format.untrained && !tools.empty()) {
    if (!isInstruction(messages.front())) messages.insert(messages.begin(), makeMessage("system", ""));
    append(messages.front(), describeTools(std::exchange(tools, nullptr)));
  }
  if (tools.empty()) tools = nullptr;
  for (Json& message : messages) fitter.add(std::move(message));
  messages = fitter.finish();
}

}  // namespace reprise
