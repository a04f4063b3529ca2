#include "text/gguf_vocabulary.h"

#include "support/expect_error.h"
#include "text/detokenizer.h"
#include "text/tokenizer_fixtures.h"

namespace reprise::testing {
namespace {

using Strings = std::vector<std::string>;

constexpr size_t kRows = 512;

GgufMetadata exported(const Tokenizer& tokenizer, size_t rows = kRows) {
  GgufMetadata metadata;
  writeGgufVocabulary(tokenizer, rows, metadata);
  return metadata;
}

Tokenizer load(const GgufMetadata& metadata) { return Tokenizer::load({.path = "model.gguf", .gguf = metadata}); }

TEST(GgufVocabulary, KeepsTheReferencesIdsUnderTheRightName) {
  const Strings texts = hardTexts();
  for (const auto& [kind, name] : {std::pair{"gpt2_class", "gpt-2"},
                                   {"digits", "smollm"},
                                   {"llama3", "llama-bpe"},
                                   {"tekken", "tekken"},
                                   {"qwen", "qwen2"},
                                   {"qwen35", "qwen35"},
                                   {"mistral_prepend", "default"},
                                   {"gemma", "default"}}) {
    SCOPED_TRACE(kind);
    const GgufMetadata metadata = exported(fixtureTokenizer(kind));
    EXPECT_EQ(metadata.getString("tokenizer.ggml.pre"), name);
    const Tokenizer tokenizer = load(metadata);
    const Json expected = referenceResults(kind);
    EXPECT_EQ(tokenizer.encode("", {}, Bos::kIfWanted), expected["added_bos"].get<Ids>());
    EXPECT_EQ(tokenizer.text(tokenizer.special().eos), expected["special"]["eos"].get<std::string>());
    for (size_t i = 0; i < texts.size(); ++i) {
      const Ids ids = expected["ids"][i];
      EXPECT_EQ(tokenizer.encode(texts[i]), ids) << texts[i];
      EXPECT_EQ(decode(tokenizer, ids), expected["decoded"][i].get<std::string>());
    }
  }
}

TEST(GgufVocabulary, PadsToTheEmbeddingWithTokensThatStandForNothing) {
  const GgufMetadata metadata = exported(fixtureTokenizer("llama2"));
  for (const char* key : {"tokenizer.ggml.tokens", "tokenizer.ggml.token_type", "tokenizer.ggml.scores"}) {
    EXPECT_EQ(metadata.arraySize(key), kRows);
  }
  EXPECT_EQ(load(metadata).bytes(kRows - 1), "");
}

TEST(GgufVocabulary, RefusesToWriteRulesThatItCannotName) {
  for (const char* kind : {"added_options", "split_behaviors", "fused_unknown"}) {
    EXPECT_THAT([&] { exported(fixtureTokenizer(kind)); }, failsWith(ErrorKind::kUnsupported, "GGUF cannot describe"));
  }
  EXPECT_THAT([] { exported(fixtureTokenizer("qwen"), 300); }, failsWith(ErrorKind::kInvalidInput, "300 rows"));
}

GgufMetadata scoredVocabulary() {
  GgufMetadata metadata;
  metadata.setString("tokenizer.ggml.model", "llama");
  metadata.setStrings("tokenizer.ggml.tokens", Strings{"<s>", "<end>", "▁", "a", "b", "ab", "ba", "aa", "<0x0A>"});
  metadata.setInt32s("tokenizer.ggml.token_type", Ids{3, 4, 1, 1, 1, 1, 1, 1, 6});
  metadata.setFloats("tokenizer.ggml.scores", std::vector<float>{0, 0, -9, -9, -9, -2, -1, -3, 0});
  metadata.setUint32("tokenizer.ggml.eot_token_id", 1);
  return metadata;
}

TEST(GgufVocabulary, MergesTheHighestScoreFirstAndThenTheLeftmost) {
  EXPECT_EQ(load(scoredVocabulary()).encode("aba aaa\n", {}, Bos::kIfWanted), (Ids{0, 2, 3, 6, 2, 7, 3, 8}));
}

TEST(GgufVocabulary, TheEndOfATurnIsAControlToken) {
  const Tokenizer tokenizer = load(scoredVocabulary());
  EXPECT_EQ(tokenizer.special().eot, 1);
  EXPECT_TRUE(tokenizer.isControl(1));
}

TEST(GgufVocabulary, FindsGemmasEndOfTurnByItsSpelling) {
  GgufMetadata metadata = scoredVocabulary();
  metadata.erase("tokenizer.ggml.eot_token_id");
  for (const char* end : {"<end_of_turn>", "<turn|>"}) {
    metadata.setStrings("tokenizer.ggml.tokens", Strings{"<s>", end, "▁", "a", "b", "ab", "ba", "aa", "<0x0A>"});
    EXPECT_EQ(load(metadata).special().eot, 1);
  }
}

TEST(GgufVocabulary, Gemma4sEncodesAsTheFilesThatItWasConvertedFrom) {
  const std::filesystem::path models = std::filesystem::path(REPRISE_FIXTURES) / "models";
  const Tokenizer original = Tokenizer::load(openCheckpoint(models / "gemma4"));
  const Tokenizer converted = Tokenizer::load(openCheckpoint(models / "reference/gemma4/main.gguf"));
  for (const std::string& text : hardTexts()) {
    const Ids ids = original.encode(text, {}, Bos::kIfWanted);
    EXPECT_EQ(converted.encode(text, {}, Bos::kIfWanted), ids) << text;
    EXPECT_EQ(decode(converted, ids), decode(original, ids));
  }
}

TEST(GgufVocabulary, NamesWhatIsMissingWrongOrUnknown) {
  GgufMetadata metadata = scoredVocabulary();
  const auto loading = [&] { load(metadata); };
  metadata.setFloats("tokenizer.ggml.scores", std::vector<float>{0});
  EXPECT_THAT(loading, failsWith(ErrorKind::kInvalidInput, "model.gguf", "scores has 1 entries for 9 tokens"));
  metadata.setString("tokenizer.ggml.model", "gpt2");
  metadata.setString("tokenizer.ggml.pre", "chameleon");
  EXPECT_THAT(loading, failsWith(ErrorKind::kUnsupported, "chameleon", "llama-bpe"));
  metadata.setString("tokenizer.ggml.pre", "qwen2");
  EXPECT_THAT(loading, failsWith(ErrorKind::kInvalidInput, "tokenizer.ggml.merges"));
  metadata.setString("tokenizer.ggml.model", "bert");
  EXPECT_THAT(loading, failsWith(ErrorKind::kUnsupported, "bert"));
}

}  // namespace
}  // namespace reprise::testing
