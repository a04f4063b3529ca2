#include "api/prefixes.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/utf8.h"
#include "cache/token_tries.h"

namespace reprise {
namespace {

// Fewer tokens than this are quicker to compute than a snapshot is to copy.
constexpr int kLeastWorthKeeping = 8;
// No word is taken to be longer, in a script without spaces.
constexpr size_t kLongestWordTokens = 16;

// Each costs a snapshot, and a video has many frames.
constexpr size_t kMostImagePoints = 4;

// A character for private use, with which no real message starts.
Message probe(const char* role) { return {role, {{"text", "\uE000"}}}; }

// These chats are ours, so a template's objection to one is no fault of the request.
Prompt tryPrompt(const OpenedModel& model, std::vector<Message> messages, const GenerationSettings& settings,
                 const std::vector<Tool>& tools = {}, AttachmentList attachments = {}) {
  try {
    LLMGenerationRequest::Request request;
    request.messages = std::move(messages);
    request.tools = tools;
    return formatPrompt(model, request, settings, attachments);
  } catch (const Error&) {
    return {};
  }
}

const std::vector<Message>& messagesOf(const LLMGenerationRequest::Request& request, const Prompt& prompt) {
  return prompt.media.messages.empty() ? request.messages : prompt.media.messages;
}

// Another question about the same attachments parts from this prompt after one of the last.
void markAttachmentEnds(const Attachments& attachments, std::vector<int>& points) {
  size_t marked = 0;
  for (auto run = attachments.runs().rbegin(); run != attachments.runs().rend() && marked < kMostImagePoints; ++run) {
    if (!run->endsAttachment()) continue;
    points.push_back(run->end());
    ++marked;
  }
}

// Text that follows may join the last word and the white space around it, but never a control token.
size_t countFirmTokens(const Tokenizer& tokenizer, std::span<const int32_t> tokens) {
  const size_t least = tokens.size() - std::min(tokens.size(), kLongestWordTokens);
  bool inWord = false;
  for (size_t count = tokens.size(); count > least; --count) {
    if (tokenizer.isControl(tokens[count - 1])) return count;
    const std::string_view piece = tokenizer.bytes(tokens[count - 1]);
    inWord = inWord || !trimmed(piece).empty();
    if (inWord && piece.starts_with(' ')) return count - 1;
  }
  return least;
}

}  // namespace

void markSharedPrefixes(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                        const GenerationSettings& settings, const Prompt& prompt, CacheRequestOptions& options) {
  const std::vector<Message>& messages = messagesOf(request, prompt);
  markAttachmentEnds(prompt.attachments, options.otherPoints);
  const auto sharedWith = [&](std::vector<Message> other, const GenerationSettings& with) {
    const Prompt made = tryPrompt(model, std::move(other), with, request.tools, prompt.media.attachments);
    return commonLength(prompt.tokens, made.tokens);
  };
  const auto startOf = [&](auto message) {
    std::vector<Message> other(messages.begin(), message);
    other.push_back(probe("user"));
    int length = sharedWith(std::move(other), settings);
    // The line break that opens a message joins one with which its text starts.
    if (length > 0 && !model.tokenizer.isControl(prompt.tokens[length - 1])) --length;
    return length < kLeastWorthKeeping ? 0 : length;
  };
  const auto firstTurn = std::ranges::find_if(
      messages, [](const Message& message) { return message.role != "system" && message.role != "developer"; });
  options.systemEnd = startOf(firstTurn);
  if (messages.end() - firstTurn > 1 && messages.back().role == "user") {
    options.otherPoints.push_back(startOf(messages.end() - 1));
  }

  GenerationSettings unprompted = settings;
  unprompted.addGenerationPrompt = false;
  options.lastMessageEnd = sharedWith(messages, unprompted);

  // Some templates write even the messages so far otherwise once more follow, as by dropping their thoughts.
  std::vector<Message> nextTurn = messages;
  if (messages.back().role != "assistant") nextTurn.push_back(probe("assistant"));
  nextTurn.push_back(probe("user"));
  const int kept = sharedWith(std::move(nextTurn), settings);
  if (kept >= kLeastWorthKeeping && kept < options.lastMessageEnd) options.otherPoints.push_back(kept);
}

SystemPrompt templatedSystemPrompt(const OpenedModel& model, const std::string& text) {
  SystemPrompt system{sanitizeUtf8(text)};
  if (system.text.empty()) fail(ErrorKind::kInvalidInput, "the system prompt is empty. Give it some text.");
  // It must start as this model's prompts do, and a template that leaves BOS out has the last word.
  const std::vector<int32_t> ordinary = tryPrompt(model, {probe("user")}, {}).tokens;
  const bool opensWithBos = ordinary.empty() || ordinary.front() == model.tokenizer.special().bos;
  system.tokens = model.tokenizer.encode(system.text, {}, opensWithBos ? Bos::kIfWanted : Bos::kAsWritten);
  system.firmTokens = countFirmTokens(model.tokenizer, system.tokens);
  return system;
}

std::optional<SystemPrompt> systemPromptOf(const OpenedModel& model, const LLMGenerationRequest::Request& request,
                                           const GenerationSettings& settings, const Prompt& prompt) {
  const std::vector<Message>& messages = messagesOf(request, prompt);
  if (messages.empty() || messages.front().role != "system") return std::nullopt;
  SystemPrompt system{prompt.formatted.formattedSystemPrompt};
  if (system.text.empty()) {
    // Without a template, the prompt starts with the message as it stands.
    Prompt alone = tryPrompt(model, {messages.front()}, settings, request.tools, prompt.media.attachments);
    system = {std::move(alone.formatted.formattedCompleteRequest), std::move(alone.tokens)};
  } else {
    std::vector<ByteRange> plain;
    for (const auto [begin, end] : prompt.plain) {
      if (begin < system.text.size()) plain.push_back({begin, std::min(end, system.text.size())});
    }
    system.tokens = encodeChat(model.tokenizer, withAttachments(model, {system.text, plain}, prompt.media.attachments));
  }
  system.tokens.resize(commonLength(system.tokens, prompt.tokens));
  if (system.tokens.empty()) return std::nullopt;
  const size_t length = system.tokens.size();
  const bool controlFollows = length < prompt.tokens.size() && model.tokenizer.isControl(prompt.tokens[length]);
  system.firmTokens = controlFollows ? length : countFirmTokens(model.tokenizer, system.tokens);
  return system;
}

}  // namespace reprise
