#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "text/bpe/added_tokens.h"
#include "text/bpe/bpe.h"
#include "text/bpe/normalizer.h"
#include "text/bpe/pre_tokenizer.h"
#include "text/tokenizer.h"

namespace reprise {

// Which spaces decoding takes off the start of a text.
enum class LeadingSpace { kKept, kDropOne, kDropAllInFirstToken };

// What a tokenizer's files say, whatever their format. Text passes through the first four fields in order.
struct TokenizerModel {
  std::vector<AddedToken> addedTokens;  // In order of id.
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> preTokenizers;
  Bpe bpe;

  std::optional<int32_t> addedBos;
  SpecialTokens special;
  LeadingSpace leadingSpace = LeadingSpace::kKept;
};

}  // namespace reprise
