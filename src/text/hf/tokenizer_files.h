#pragma once

#include <filesystem>

#include "formats/json.h"
#include "text/bpe/tokenizer_model.h"

namespace reprise {

// Reads a Hugging Face folder as AutoTokenizer does. `config` is its config.json, and may be null.
TokenizerModel readTokenizerFiles(const std::filesystem::path& folder, const Json* config);

}  // namespace reprise
