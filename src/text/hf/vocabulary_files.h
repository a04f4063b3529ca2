#pragma once

#include <filesystem>

#include "formats/json.h"
#include "text/bpe/bpe.h"

namespace reprise {

// Reads the vocabulary and merges of a tokenizer.json into `bpe`, and returns the rest of the file.
Json readTokenizerJson(const std::filesystem::path& path, Bpe& bpe);

// Reads the older pair, vocab.json and merges.txt.
void readVocabAndMerges(const std::filesystem::path& vocab, const std::filesystem::path& merges, Bpe& bpe);

}  // namespace reprise
