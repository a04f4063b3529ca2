#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"
#include "text/tokenizer.h"

namespace reprise {

struct Checkpoint;

// The pointers are borrowed for the call, and may be null.
struct ChatOptions {
  const Json* tools = nullptr;  // a list of JSON schemas
  bool addGenerationPrompt = true;
  std::optional<bool> enableThinking;  // left to the template when unset
  const Json* variables = nullptr;     // an object of further variables for the template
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

  // The text of the default template.
  const std::string& source() const;

  // `messages` is a list of objects with a `role` and a `content`, which is a string or a list of text parts.
  RenderedChat render(const Json& messages, const ChatOptions& options = {}) const;

  // The start of the rendered chat, as far as it depends only on the opening system message. Empty without one.
  std::string formatSystemPrompt(const Json& messages, const ChatOptions& options = {}) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

// The prompt's ids. Only the template writes BOS, so that there are never two.
std::vector<int32_t> encodeChat(const Tokenizer& tokenizer, const RenderedChat& chat);

}  // namespace reprise
