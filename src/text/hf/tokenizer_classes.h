#pragma once

#include <string_view>

#include "formats/json.h"
#include "text/bpe/tokenizer_model.h"

namespace reprise {

// A tokenizer class of `transformers` that takes only the vocabulary, merges, added tokens and post-processor from
// tokenizer.json, and builds the other steps itself.
struct TokenizerClass {
  std::string_view name;
  void (*buildPipeline)(const Json& settings, TokenizerModel& model);
  // The special tokens where tokenizer_config.json names none.
  std::string_view bos, eos, pad, unk;
};

// The class that AutoTokenizer picks, or null where it follows tokenizer.json. `settings` is tokenizer_config.json,
// `config` is config.json and `file` is tokenizer.json; each may be null.
const TokenizerClass* chooseTokenizerClass(const Json& settings, const Json& config, const Json& file);

}  // namespace reprise
