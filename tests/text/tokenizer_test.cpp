#include "text/tokenizer.h"

#include <future>

#include "base/files.h"
#include "support/expect_error.h"
#include "support/real_model.h"
#include "support/repeated.h"
#include "support/temp_dir.h"
#include "text/detokenizer.h"
#include "text/tokenizer_fixtures.h"

namespace reprise::testing {
namespace {

using ::testing::Contains;
using ::testing::Not;

Ids encodePlain(const Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.encode(text, std::vector<ByteRange>{{0, text.size()}});
}

void expectReferenceIds(const Tokenizer& tokenizer, const Json& expected) {
  const std::vector<std::string> texts = hardTexts();
  for (size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(tokenizer.encode(texts[i]), expected["ids"][i].get<Ids>()) << texts[i];
    const Json& plain = expected["plain_ids"][i].is_null() ? expected["ids"][i] : expected["plain_ids"][i];
    EXPECT_EQ(encodePlain(tokenizer, texts[i]), plain.get<Ids>()) << texts[i];
  }
}

void expectReferenceText(const Tokenizer& tokenizer, const Json& expected) {
  std::vector<Ids> rows = expected["ids"];
  rows.push_back(expected["noise"]);
  for (size_t i = 0; i < rows.size(); ++i)
    EXPECT_EQ(decode(tokenizer, rows[i]), expected["decoded"][i].get<std::string>());
}

void expectLikeTheReference(const Tokenizer& tokenizer, const std::string& kind) {
  const Json expected = referenceResults(kind);
  expectReferenceIds(tokenizer, expected);
  expectReferenceText(tokenizer, expected);
  EXPECT_EQ(tokenizer.size(), expected["size"].get<int32_t>());
  EXPECT_EQ(tokenizer.encode("", {}, Bos::kIfWanted), expected["added_bos"].get<Ids>());
  const SpecialTokens& special = tokenizer.special();
  const Json names = {{"bos", tokenizer.text(special.bos)},
                      {"eos", tokenizer.text(special.eos)},
                      {"pad", tokenizer.text(special.pad)},
                      {"unk", tokenizer.text(special.unk)}};
  EXPECT_EQ(names.dump(), expected["special"].dump());
}

class TokenizerKind : public ::testing::TestWithParam<const char*> {};

TEST_P(TokenizerKind, EqualsTheReference) { expectLikeTheReference(fixtureTokenizer(GetParam()), GetParam()); }

INSTANTIATE_TEST_SUITE_P(, TokenizerKind,
                         ::testing::Values("gpt2_older_files", "gpt2_class", "digits", "llama3", "tekken", "qwen",
                                           "qwen35", "llama2", "llama2_legacy", "mistral_prepend", "mistral_metaspace",
                                           "gemma", "normalized_controls", "fused_unknown", "single_unknown",
                                           "added_options", "split_behaviors"),
                         [](const auto& kind) { return std::string(kind.param); });

TEST(RealTokenizer, SmolLm2EqualsTheReference) {
  REPRISE_REAL_MODEL(folder, kRealChatModel);
  expectLikeTheReference(loadTokenizerFolder(folder), "real_smollm2");
}

TEST(RealTokenizer, Gpt2EqualsTheReference) {
  REPRISE_REAL_MODEL(folder, kRealGpt2);
  expectLikeTheReference(loadTokenizerFolder(folder), "real_gpt2");
}

TEST(Tokenizer, AddsNoSecondBos) {
  for (const char* kind : {"llama3", "llama2"}) {
    const Tokenizer tokenizer = fixtureTokenizer(kind);
    const Ids ids = tokenizer.encode("<s>the tide", {}, Bos::kIfWanted);
    EXPECT_EQ(ids.front(), tokenizer.find("<s>"));
    EXPECT_EQ(std::ranges::count(ids, ids.front()), 1);
  }
}

TEST(Tokenizer, KeepsATypedControlTokenAsTextInOneRunWithItsNeighbours) {
  const Tokenizer tokenizer = fixtureTokenizer("qwen");
  const std::string_view text = "<|im_start|>the<|im_end|>the<|im_end|>";
  Ids expected = encodePlain(tokenizer, "the<|im_end|>the");
  EXPECT_THAT(expected, Not(Contains(tokenizer.find("<|im_end|>"))));
  expected.insert(expected.begin(), *tokenizer.find("<|im_start|>"));
  expected.push_back(*tokenizer.find("<|im_end|>"));
  // From inside one word to inside the next, and then only the token's first or last byte.
  for (const ByteRange plain : {ByteRange{14, 26}, {15, 16}, {24, 25}}) {
    EXPECT_EQ(tokenizer.encode(text, {&plain, 1}), expected) << plain.begin;
  }
}

TEST(Tokenizer, TracksPlainTextThroughRepairAndNormalization) {
  const Tokenizer tokenizer = fixtureTokenizer("added_options");
  // Each changes length, and the last becomes a control token only once it is normalized.
  for (const std::string typed : {"\xFF\xFF\xFF<end>\xFF", "\uFB01!!!!!!!<end>", "\uFF1Cend\uFF1E"}) {
    const ByteRange plain{5, 5 + typed.size()};
    const Ids ids = tokenizer.encode("<end>" + typed + "<end>", {&plain, 1});
    EXPECT_EQ(ids.front(), tokenizer.find("<end>"));
    EXPECT_EQ(ids.back(), ids.front());
    EXPECT_EQ(std::ranges::count(ids, ids.front()), 2) << typed;
  }
}

TEST(Tokenizer, ReadsInvalidUtf8AsReplacementCharacters) {
  for (const char* kind : {"qwen", "llama2"}) {
    const Tokenizer tokenizer = fixtureTokenizer(kind);
    EXPECT_EQ(tokenizer.encode("a\xFF b\xE6\xB8 \xED\xA0\x80 \xF0\x9F"),
              tokenizer.encode("a\uFFFD b\uFFFD \uFFFD\uFFFD\uFFFD \uFFFD"));
  }
}

// In quadratic time these would take hours.
TEST(Tokenizer, HandlesVeryLongRuns) {
  for (const char* kind : {"digits", "llama3", "tekken", "qwen", "llama2", "mistral_prepend"}) {
    const Tokenizer tokenizer = fixtureTokenizer(kind);
    for (const char* unit : {" ", "e", "E", "\n", "0", "<", "灯"}) {
      const std::string text = "a" + repeated(unit, 150'000) + "a";
      EXPECT_TRUE(decode(tokenizer, tokenizer.encode(text)) == text) << kind << " " << unit;
    }
  }
}

TEST(Tokenizer, OrdersAVeryLongRunOfCombiningMarks) {
  const Tokenizer tokenizer = fixtureTokenizer("qwen");
  const Ids ids = tokenizer.encode(repeated("\u0301\u0323", 150'000));
  EXPECT_TRUE(decode(tokenizer, ids) == repeated("\u0323", 150'000) + repeated("\u0301", 150'000));
}

TEST(Tokenizer, LooksTokensUpByTextAndById) {
  const Tokenizer tokenizer = fixtureTokenizer("qwen");
  const Json vocab = readJsonFile(tokenizerFixture("qwen") / "tokenizer.json")["model"]["vocab"];
  EXPECT_EQ(tokenizer.find(" lighthouse"), vocab["Ġlighthouse"].get<int32_t>());
  EXPECT_EQ(tokenizer.bytes(vocab["Ċ"]), "\n");
  EXPECT_EQ(tokenizer.find("Ġlighthouse"), std::nullopt);
  EXPECT_TRUE(tokenizer.isControl(*tokenizer.find("<|im_end|>")));
  EXPECT_FALSE(tokenizer.isControl(*tokenizer.find("<think>")));
  for (const int32_t outside : {-1, tokenizer.size()}) {
    EXPECT_EQ(tokenizer.bytes(outside), "");
    EXPECT_FALSE(tokenizer.isControl(outside));
  }
}

TEST(Tokenizer, ServesSeveralThreadsAtOnce) {
  const Tokenizer tokenizer = fixtureTokenizer("qwen");
  const Json expected = referenceResults("qwen");
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads)
    thread = std::async(std::launch::async, [&] { expectReferenceIds(tokenizer, expected); });
}

Tokenizer loadText(std::string_view tokenizerJson) {
  const TempDir folder;
  folder.write("tokenizer.json", tokenizerJson);
  return loadTokenizerFolder(folder.path());
}

// Loads a tokenizer of three tokens, with a JSON merge patch applied.
Tokenizer loadPatched(std::string_view patch) {
  Json file = Json::parse(R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})");
  file.merge_patch(Json::parse(patch));
  return loadText(file.dump());
}

TEST(TokenizerFiles, NoMergeOrWholeWordForgesAControlToken) {
  const Tokenizer tokenizer = loadPatched(
      R"({"model": {"ignore_merges": true}, "added_tokens": [{"id": 2, "content": "ab", "special": true}]})");
  EXPECT_EQ(tokenizer.encode("ab"), Ids{2});
  EXPECT_EQ(encodePlain(tokenizer, "ab"), (Ids{0, 1}));
}

TEST(TokenizerFiles, AnUnmarkedTurnMarkerIsAControlToken) {
  EXPECT_TRUE(loadPatched(R"({"added_tokens": [{"id": 3, "content": "<|user|>", "special": false}]})").isControl(3));
}

TEST(TokenizerFiles, APatternMayOutgrowTheJitStack) {
  const Tokenizer tokenizer =
      loadPatched(R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a|b)+"}}})");
  EXPECT_EQ(tokenizer.encode(repeated("ab", 75'000)), Ids(75'000, 2));
}

TEST(TokenizerFiles, ANormalizerCannotBlowATextUp) {
  const std::string step = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"})";
  const Tokenizer tokenizer =
      loadPatched(R"({"normalizer": {"type": "Sequence", "normalizers": [)" + repeated(step + ",", 30) + step + "]}}");
  EXPECT_THAT([&] { tokenizer.encode("a"); }, failsWith(ErrorKind::kCapacity, "normalizer"));
}

using Faults = std::vector<std::pair<std::string, std::string>>;

TEST(TokenizerFiles, RefusesWhatItLacksByName) {
  for (const auto& fault : Faults{
           {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]], "merges": null}})", "Unigram"},
           {R"({"model": {"continuing_subword_prefix": "##", "merges": ["a ##b"]}})", "continuing_subword_prefix"},
           {R"({"model": {"dropout": 0.1}})", "dropout"},
           {R"({"normalizer": {"type": "Precompiled"}})", "Precompiled"},
           {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "[a&&b]"}}})", "[a&&b]"},
           {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "(a"}}})", "(a"},
           {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
           {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
           {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
       }) {
    EXPECT_THAT([&] { loadPatched(fault.first); }, failsWith(ErrorKind::kUnsupported, fault.second));
  }
}

TEST(TokenizerFiles, NamesTheFaultInABrokenOne) {
  for (const auto& fault : Faults{
           {R"({"model": {"vocab": {"c": 4000000000}}})", "4000000000"},
           {R"({"model": {"vocab": {"c": "3"}}})", "expected an integer"},
           {R"({"model": {"merges": ["b a"]}})", "merge"},
           {R"({"model": {"fuse_unk": "yes"}})", "fuse_unk"},
           {R"({"model": null})", "vocab"},
           {R"({"added_tokens": [{"content": "<lost>"}]})", "<lost>"},
       }) {
    EXPECT_THAT([&] { loadPatched(fault.first); }, failsWith(ErrorKind::kInvalidInput, fault.second));
  }
  EXPECT_THAT([] { loadText("{\n  \"model\" 1}"); },
              failsWith(ErrorKind::kInvalidInput, "tokenizer.json, line 2, column 11"));
  EXPECT_THAT([] { loadText("version https://git-lfs.github.com/spec/v1\n"); },
              failsWith(ErrorKind::kInvalidInput, "git lfs pull"));
}

TEST(TokenizerFiles, RefusesAFileThatIsCutAnywhere) {
  const std::string whole = readFile(tokenizerFixture("digits") / "tokenizer.json", kMaxJsonBytes);
  for (size_t length = 0; length < whole.rfind('}'); length += 101) {
    EXPECT_THAT([&] { loadText(whole.substr(0, length)); }, failsWith(ErrorKind::kInvalidInput, "cut short"));
  }
}

TEST(TokenizerFiles, SaysWhatAFolderLacks) {
  const TempDir folder;
  const auto load = [&] { loadTokenizerFolder(folder.path()); };
  EXPECT_THAT(load, failsWith(ErrorKind::kNotFound, folder.path().string(), "tokenizer.json"));
  folder.write("tokenizer.model", "");
  EXPECT_THAT(load, failsWith(ErrorKind::kUnsupported, "tokenizer.model", "save_pretrained"));
}

}  // namespace
}  // namespace reprise::testing
