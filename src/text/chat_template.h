#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "text/chat_habits.h"
#include "text/chat_template_sources.h"
#include "text/tokenizer.h"

namespace reprise {

// The pointers are borrowed for the call, and may be null.
struct ChatOptions {
  const Json* tools = nullptr;  // a list of JSON schemas
  bool addGenerationPrompt = true;
  std::optional<bool> enableThinking;  // left to the template when unset
  const Json* variables = nullptr;     // an object of further variables for the template
  // With it, messages may have parts of type "image" and "audio". A template that takes no parts is given this in the
  // place of an image.
  std::string_view imageToken;
};

struct RenderedChat {
  std::string text;
  std::vector<ByteRange> plain;  // the bytes that came from the request, in order: no control token may match there
};

// A model's Jinja chat template, which renders what `transformers` does. Safe to share between threads.
class ChatTemplate {
 public:
  // Gives nothing for a model without a template. One that does not parse fails on first use, so that raw text still
  // runs.
  static std::optional<ChatTemplate> load(const Checkpoint& checkpoint, const Tokenizer& tokenizer);

  // `specialTokens` gives variables such as bos_token their text.
  ChatTemplate(ChatTemplateSources sources, const std::map<std::string, std::string>& specialTokens);

  // The texts of the default template and of the one for requests with tools. Either may be empty.
  const std::string& source() const;
  const std::string& toolUseSource() const;

  // `messages` is a list of objects with a `role` and a `content`, which is a string or a list of parts.
  RenderedChat render(const Json& messages, const ChatOptions& options = {}) const;

  // The opening system message as the template writes it ahead of a first user message. Empty without one.
  std::string formatSystemPrompt(const Json& messages, const ChatOptions& options = {}) const;

  // Found by trial, on first use.
  const ChatHabits& habits() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// The prompt's ids. As in `transformers`, only the template writes BOS, so that there are never two.
std::vector<int32_t> encodeChat(const Tokenizer& tokenizer, const RenderedChat& chat);

}  // namespace reprise
