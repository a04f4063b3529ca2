#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/alphabet.h"
#include "text/bpe/id_table.h"
#include "text/bpe/vocabulary.h"

namespace reprise {

struct Merge {
  int32_t left;
  int32_t right;
  int32_t result;
};

// A vocabulary, and the rules by which a word's characters or bytes merge into its tokens.
struct Bpe {
  Vocabulary vocabulary;
  Alphabet alphabet = Alphabet::kByteLevel;

  // Either merges, the most urgent first, or SentencePiece's score for each token: then any two neighbours that spell a
  // token merge, the highest score first.
  std::vector<Merge> merges;
  std::vector<float> scores;

  bool ignoreMerges = false;       // A word that is a token is taken whole.
  bool byteFallback = false;       // A character with no token becomes the tokens of its bytes,
  std::optional<int32_t> unknown;  // or else this one, or else nothing.
  bool fuseUnknown = false;

  // Returns false, and adds nothing, unless both halves and their sum are tokens.
  bool addMerge(std::string_view left, std::string_view right);
  bool addMerge(std::string_view leftSpaceRight);

  // Builds the tables below, once the fields above are final.
  void index();

  // Appends the tokens of valid UTF-8, in O(n log n).
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

  IdTable mergeRanks;
  std::array<std::optional<int32_t>, 256> byteTokens;
};

}  // namespace reprise
