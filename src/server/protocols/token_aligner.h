#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "reprise/response.h"
#include "text/detokenizer.h"

namespace reprise::server {

struct AlignedToken {
  int32_t id = 0;
  size_t place = 0;  // in the answer
  std::vector<LogprobEntry> likeliest;
  bool inText = false;  // not so for the end token, a stop string, thoughts and calls
  std::string bytes;    // its share of the text
};

// Shares an answer's text out among its tokens, so that the shares add up to it. The tokens' own bytes do not, since
// decoding repairs characters and drops a leading space, and a stop string may begin inside a token.
class TokenAligner {
 public:
  enum class Unit { kBytes, kCharacters };  // a character that spans tokens is split, or goes to the last of them

  TokenAligner(const Tokenizer& tokenizer, std::span<const int32_t> endTokens, DecodeOptions options, Unit unit);

  // The tokens whose share is now known, in order. The last chunk brings all the rest.
  std::vector<AlignedToken> push(const StreamChunk& chunk);

 private:
  struct Waiting {
    AlignedToken token;
    size_t decodedEnd = 0;  // of the whole characters so far
  };

  size_t endOf(const Waiting& waiting) const;
  size_t locate(std::string_view text) const;
  bool settleFirst(FinishReason finish);

  Tokenizer tokenizer_;
  std::span<const int32_t> endTokens_;
  bool endsInToken_ = false;
  Detokenizer detokenizer_;
  Unit unit_;
  std::string decoded_;  // all that the tokens say, of which the text is a part
  std::string thoughts_;
  std::string text_;
  std::deque<Waiting> waiting_;
  size_t tokens_ = 0;
  size_t start_ = 0;   // of the first waiting token, in `decoded_`
  size_t shared_ = 0;  // bytes of `text_` that have a token
  size_t at_ = 0;      // where the rest of it goes on in `decoded_`
};

}  // namespace reprise::server
