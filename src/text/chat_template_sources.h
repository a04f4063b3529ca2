#pragma once

#include <string>

namespace reprise {

struct Checkpoint;

// The Jinja texts that a model ships. One that it lacks is empty.
struct ChatTemplateSources {
  std::string standard;
  std::string toolUse;

  bool empty() const { return standard.empty() && toolUse.empty(); }
};

// Reads the GGUF's metadata, or else the first of chat_template.jinja, tokenizer_config.json and chat_template.json
// that has a template.
ChatTemplateSources readChatTemplateSources(const Checkpoint& checkpoint);

}  // namespace reprise
