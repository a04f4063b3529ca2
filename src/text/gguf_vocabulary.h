#pragma once

#include <cstddef>

namespace reprise {

class GgufMetadata;
class Tokenizer;
struct TokenizerModel;

TokenizerModel readGgufVocabulary(const GgufMetadata& metadata);

// Sets the `tokenizer.ggml.*` keys, with unused tokens up to the embedding's `rowCount`. Refuses a tokenizer whose
// rules GGUF cannot name.
void writeGgufVocabulary(const Tokenizer& tokenizer, size_t rowCount, GgufMetadata& metadata);

}  // namespace reprise
