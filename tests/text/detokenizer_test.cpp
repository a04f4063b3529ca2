#include "text/detokenizer.h"

#include <gtest/gtest.h>

#include "base/utf8.h"
#include "text/tokenizer_fixtures.h"

namespace reprise::testing {
namespace {

using Strings = std::vector<std::string>;

// What each one-byte token lets out, then what the end does.
Strings chunksOfBytes(const Tokenizer& tokenizer, std::string_view bytes) {
  Detokenizer detokenizer(tokenizer);
  Strings chunks;
  for (const char byte : bytes) detokenizer.push(tokenizer.find({&byte, 1}).value(), chunks.emplace_back());
  detokenizer.finish(chunks.emplace_back());
  return chunks;
}

TEST(Detokenizer, HoldsACharacterBackUntilItIsWhole) {
  for (const char* kind : {"llama3", "llama2"}) {
    EXPECT_EQ(chunksOfBytes(fixtureTokenizer(kind), "a🚀b"), (Strings{"a", "", "", "", "🚀", "b", ""}));
  }
}

TEST(Detokenizer, ReplacesABrokenCharacterAsTheReferenceDoes) {
  const std::string_view bytes = "\xE6\xB8t\xF0\x9F";
  EXPECT_EQ(chunksOfBytes(fixtureTokenizer("llama3"), bytes), (Strings{"", "", "\uFFFDt", "", "", "\uFFFD"}));
  EXPECT_EQ(chunksOfBytes(fixtureTokenizer("llama2"), bytes),
            (Strings{"", "", "\uFFFD\uFFFDt", "", "", "\uFFFD\uFFFD"}));
}

TEST(Detokenizer, EveryChunkIsValidAndWithinItsBound) {
  const Ids noise = referenceResults("llama3")["noise"];
  Detokenizer detokenizer(fixtureTokenizer("llama3"));
  for (const int32_t id : noise) {
    std::string chunk;
    detokenizer.push(id, chunk);
    EXPECT_EQ(validUtf8Prefix(chunk), chunk.size());
    EXPECT_LE(chunk.size(), detokenizer.maxChunkBytes());
  }
}

TEST(Detokenizer, DropsSentencePiecesSpaceOnlyFromAFreshText) {
  const Tokenizer tokenizer = fixtureTokenizer("llama2");
  const Ids ids = tokenizer.encode("the tide", {}, Bos::kIfWanted);
  EXPECT_EQ(decode(tokenizer, ids), "the tide");
  EXPECT_EQ(decode(tokenizer, ids, {.continuesText = true}), " the tide");
}

TEST(Detokenizer, ShowsControlTokensOnRequestAndPaddingNever) {
  const Tokenizer tokenizer = fixtureTokenizer("qwen");
  Ids ids = tokenizer.encode("<think>a<|im_end|>");
  ids.push_back(tokenizer.size() + 5);
  EXPECT_EQ(decode(tokenizer, ids), "<think>a");
  EXPECT_EQ(decode(tokenizer, ids, {.keepControlTokens = true}), "<think>a<|im_end|>");
}

}  // namespace
}  // namespace reprise::testing
