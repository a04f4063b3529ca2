#pragma once

#include "formats/json.h"
#include "text/bpe/tokenizer_model.h"

namespace reprise {

// Reads the normalizer, pre-tokenizer, BPE settings and decoder that a tokenizer.json describes.
void readPipeline(const Json& file, TokenizerModel& model);

// The token that its post-processor puts before a text.
std::optional<int32_t> readAddedBos(const Json& file, const Vocabulary& vocabulary);

}  // namespace reprise
