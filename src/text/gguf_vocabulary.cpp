#include "text/gguf_vocabulary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/words.h"
#include "formats/gguf_metadata.h"
#include "text/bpe/tokenizer_model.h"
#include "text/hf/fields.h"

namespace reprise {
namespace {

constexpr std::string_view kModelKey = "tokenizer.ggml.model";
constexpr std::string_view kPreKey = "tokenizer.ggml.pre";
constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
constexpr std::string_view kTypesKey = "tokenizer.ggml.token_type";
constexpr std::string_view kMergesKey = "tokenizer.ggml.merges";
constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
constexpr std::string_view kAddBosKey = "tokenizer.ggml.add_bos_token";
constexpr std::string_view kSpacePrefixKey = "tokenizer.ggml.add_space_prefix";

// Numbered as in the file.
enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct Role {
  std::string_view key;
  std::optional<int32_t> SpecialTokens::*token;
  std::array<std::string_view, 2> spellings;  // Gemma's, whose GGUFs lack the key.
};

constexpr std::array<Role, 6> kRoles = {{
    {"tokenizer.ggml.bos_token_id", &SpecialTokens::bos},
    {"tokenizer.ggml.eos_token_id", &SpecialTokens::eos},
    {"tokenizer.ggml.padding_token_id", &SpecialTokens::pad},
    {"tokenizer.ggml.unknown_token_id", &SpecialTokens::unk},
    {"tokenizer.ggml.eot_token_id", &SpecialTokens::eot, {"<end_of_turn>", "<turn|>"}},
    {"tokenizer.ggml.eom_token_id", &SpecialTokens::eom, {"<|tool_response>"}},
}};

constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|)"
    R"(\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenPattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// A GGUF holds no rules for cutting words, only a name for those of the original tokenizer.json.
struct WordRules {
  std::array<std::string_view, 5> names;  // The first is the one to write.
  std::array<std::string_view, 2> patterns;
  bool nfc = false;
  bool ignoreMerges = false;
  bool addsBos = false;  // Unless the file says.
};

constexpr std::array<WordRules, 9> kWordRules = {{
    {.names = {"gpt-2", "phi-2", "granite-docling"}, .patterns = {kGpt2Pattern}},
    {.names = {"olmo", "mpt"}, .patterns = {kGpt2Pattern}, .nfc = true},
    {.names = {"smollm", "starcoder", "refact", "command-r"}, .patterns = {kNumeralPattern, kGpt2Pattern}},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"},
     .patterns = {kLlama3Pattern},
     .ignoreMerges = true,
     .addsBos = true},
    {.names = {"dbrx", "smaug-bpe"}, .patterns = {kLlama3Pattern}},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2Pattern}, .nfc = true},
    {.names = {"stablelm2"}, .patterns = {kQwen2Pattern}},
    {.names = {"qwen35"}, .patterns = {kQwen35Pattern}, .nfc = true},
    {.names = {"tekken", "pixtral"}, .patterns = {kTekkenPattern}, .ignoreMerges = true, .addsBos = true},
}};

std::vector<Normalizer> normalizersOf(const WordRules& rules) {
  return rules.nfc ? std::vector<Normalizer>{UnicodeForm{}} : std::vector<Normalizer>{};
}

std::vector<PreTokenizer> preTokenizersOf(const WordRules& rules) {
  std::vector<PreTokenizer> steps;
  for (const std::string_view pattern : rules.patterns) {
    if (!pattern.empty()) steps.emplace_back(Split{Regex(pattern)});
  }
  return steps;
}

std::vector<Normalizer> sentencePieceNormalizers(bool spacePrefix) {
  std::vector<Normalizer> steps;
  if (spacePrefix) steps.emplace_back(Prepend{std::string(kSpaceMark)});
  steps.emplace_back(Replace{Regex(" "), std::string(kSpaceMark)});
  return steps;
}

const WordRules& findWordRules(std::string_view name) {
  if (name.empty() || name == "default") {
    logWarning("this GGUF does not name its pre-tokenizer, so GPT-2's is used. Convert it again if answers are poor.");
    return kWordRules.front();
  }
  for (const WordRules& rules : kWordRules) {
    if (std::ranges::count(rules.names, name) > 0) return rules;
  }
  const std::string supported = listed(kWordRules, ", ", [](const WordRules& rules) { return rules.names.front(); });
  refuse(kPreKey, name, supported + " and their aliases");
}

template <class Value>
Value required(std::optional<Value> value, std::string_view key) {
  if (!value || value->empty()) fail(ErrorKind::kInvalidInput, "it has no {}", key);
  return std::move(*value);
}

void checkOnePerToken(std::string_view key, size_t count, size_t tokens) {
  if (count != tokens) fail(ErrorKind::kInvalidInput, "{} has {} entries for {} tokens", key, count, tokens);
}

TokenKind kindOf(int64_t type) {
  if (type == kUnknown || type == kControl) return TokenKind::kControl;
  if (type == kUserDefined) return TokenKind::kAdded;
  return type == kUnused ? TokenKind::kUnused : TokenKind::kNormal;
}

void readTokens(const GgufMetadata& metadata, Vocabulary& vocabulary) {
  if (metadata.arraySize(kTokensKey) > size_t{Vocabulary::kMaxTokens}) {
    fail(ErrorKind::kInvalidInput, "it has over {} tokens", Vocabulary::kMaxTokens);
  }
  const std::vector<std::string_view> tokens = required(metadata.getStrings(kTokensKey), kTokensKey);
  checkOnePerToken(kTypesKey, metadata.arraySize(kTypesKey).value_or(tokens.size()), tokens.size());
  const std::optional<std::vector<int64_t>> types = metadata.getIntegers(kTypesKey);
  size_t totalBytes = 0;
  for (const std::string_view token : tokens) totalBytes += token.size();
  vocabulary.reserve(tokens.size(), totalBytes);
  for (size_t id = 0; id < tokens.size(); ++id) {
    vocabulary.set(static_cast<int64_t>(id), tokens[id], types ? kindOf((*types)[id]) : TokenKind::kNormal);
  }
  vocabulary.index();
}

void readMerges(const GgufMetadata& metadata, Bpe& bpe) {
  const std::vector<std::string_view> merges = required(metadata.getStrings(kMergesKey), kMergesKey);
  bpe.merges.reserve(merges.size());
  // Converters respell added tokens and leave their merges behind, which is harmless.
  for (const std::string_view merge : merges) bpe.addMerge(merge);
}

// These return whether BOS is added where the file does not say.
bool readByteLevel(const GgufMetadata& metadata, TokenizerModel& model) {
  const WordRules& rules = findWordRules(metadata.getString(kPreKey).value_or(""));
  model.normalizers = normalizersOf(rules);
  model.preTokenizers = preTokenizersOf(rules);
  model.bpe.ignoreMerges = rules.ignoreMerges;
  readMerges(metadata, model.bpe);
  return rules.addsBos;
}

bool readSentencePiece(const GgufMetadata& metadata, TokenizerModel& model) {
  Bpe& bpe = model.bpe;
  bpe.alphabet = Alphabet::kSentencePiece;
  bpe.byteFallback = true;
  bpe.scores = required(metadata.getFloats(kScoresKey), kScoresKey);
  checkOnePerToken(kScoresKey, bpe.scores.size(), bpe.vocabulary.size());
  if (std::ranges::any_of(bpe.scores, [](float score) { return std::isnan(score); })) {
    fail(ErrorKind::kInvalidInput, "{} holds a NaN", kScoresKey);
  }
  model.special = {.bos = bpe.vocabulary.find("<s>"), .eos = bpe.vocabulary.find("</s>")};
  model.special.unk = bpe.unknown = bpe.vocabulary.find("<unk>");
  const bool spacePrefix = metadata.getBool(kSpacePrefixKey).value_or(true);
  model.normalizers = sentencePieceNormalizers(spacePrefix);
  model.leadingSpace = spacePrefix ? LeadingSpace::kDropOne : LeadingSpace::kKept;
  return true;
}

// Gemma 4 has SentencePiece's alphabet, but merges in place of scores.
bool readGemma4(const GgufMetadata& metadata, TokenizerModel& model) {
  model.bpe.alphabet = Alphabet::kSentencePiece;
  model.bpe.byteFallback = true;
  model.normalizers = sentencePieceNormalizers(false);
  readMerges(metadata, model.bpe);
  return true;
}

int64_t findUnnamed(const Vocabulary& vocabulary, const Role& role) {
  for (const std::string_view spelling : role.spellings) {
    const std::optional<int32_t> id = spelling.empty() ? std::nullopt : vocabulary.find(spelling);
    if (id && vocabulary.kind(*id) != TokenKind::kNormal) return *id;
  }
  return -1;
}

void readSpecialTokens(const GgufMetadata& metadata, TokenizerModel& model) {
  Vocabulary& vocabulary = model.bpe.vocabulary;
  for (const Role& role : kRoles) {
    // Some converters write -1 for a token that the model lacks.
    const int64_t id = metadata.getInteger(role.key).value_or(findUnnamed(vocabulary, role));
    if (!vocabulary.contains(id)) continue;
    const auto token = static_cast<int32_t>(id);
    model.special.*role.token = token;
    if (vocabulary.kind(token) == TokenKind::kAdded) vocabulary.setKind(token, TokenKind::kControl);
  }
  for (int32_t id = 0; id < vocabulary.size(); ++id) {
    const bool control = vocabulary.kind(id) == TokenKind::kControl;
    if (!control && vocabulary.kind(id) != TokenKind::kAdded) continue;
    model.addedTokens.push_back({id, std::string(vocabulary.spelling(id)), control});
  }
}

[[noreturn]] void failToExport(std::string_view cause) {
  fail(ErrorKind::kUnsupported, "GGUF cannot describe this tokenizer: {}. Run the model from its folder instead.",
       cause);
}

void writeByteLevel(const TokenizerModel& model, GgufMetadata& metadata) {
  const auto* rules = std::ranges::find_if(kWordRules, [&](const WordRules& known) {
    return known.ignoreMerges == model.bpe.ignoreMerges && normalizersOf(known) == model.normalizers &&
           preTokenizersOf(known) == model.preTokenizers;
  });
  if (rules == kWordRules.end()) failToExport(fmt::format("no value of {} names its way of cutting words", kPreKey));
  metadata.setString(kModelKey, "gpt2");
  metadata.setString(kPreKey, rules->names.front());
  const Vocabulary& vocabulary = model.bpe.vocabulary;
  std::vector<std::string> merges;
  merges.reserve(model.bpe.merges.size());
  for (const Merge& merge : model.bpe.merges) {
    merges.push_back(fmt::format("{} {}", vocabulary.spelling(merge.left), vocabulary.spelling(merge.right)));
  }
  metadata.setStrings(kMergesKey, merges);
}

// Whether a text gets a space in front. GGUF has that one switch, so it stands for each of the ways to add one.
bool hasSpacePrefix(const TokenizerModel& model) {
  for (const bool prefix : {false, true}) {
    if (model.preTokenizers.empty() && model.normalizers == sentencePieceNormalizers(prefix)) return prefix;
  }
  const bool oneStep = model.normalizers.empty() && model.preTokenizers.size() == 1;
  const MarkSpaces* marking = oneStep ? std::get_if<MarkSpaces>(&model.preTokenizers.front()) : nullptr;
  if (marking == nullptr) failToExport("it normalizes or cuts text in a way that SentencePiece does not");
  if (marking->prefix == MarkSpaces::Prefix::kNever) return false;
  logWarning(
      "a GGUF puts a space before the text and after every control token, which this tokenizer does not always.");
  return true;
}

void writeSentencePiece(const TokenizerModel& model, size_t rowCount, GgufMetadata& metadata) {
  const Bpe& bpe = model.bpe;
  if (!bpe.byteFallback || std::ranges::count(bpe.byteTokens, std::optional<int32_t>()) > 0) {
    failToExport("it lacks a token for every byte");
  }
  if (bpe.ignoreMerges) failToExport("it sets ignore_merges without being byte-level");
  metadata.setBool(kSpacePrefixKey, hasSpacePrefix(model));
  metadata.setString(kModelKey, "llama");
  metadata.setString(kPreKey, "default");
  // A token scores by the most urgent merge that makes it.
  std::vector<float> scores = bpe.scores;
  scores.resize(std::max<size_t>(rowCount, bpe.vocabulary.size()), -static_cast<float>(bpe.merges.size()));
  for (size_t rank = bpe.merges.size(); rank-- > 0;) scores[bpe.merges[rank].result] = -static_cast<float>(rank);
  metadata.setFloats(kScoresKey, std::span(scores).first(rowCount));
}

TokenType typeOf(const Bpe& bpe, int32_t id) {
  if (!bpe.vocabulary.contains(id) || bpe.vocabulary.kind(id) == TokenKind::kUnused) return kUnused;
  return bpe.alphabet == Alphabet::kSentencePiece && parseByteToken(bpe.vocabulary.spelling(id)) ? kByte : kNormal;
}

void writeTokens(const TokenizerModel& model, size_t rowCount, GgufMetadata& metadata) {
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  for (int32_t id = 0; std::cmp_less(id, rowCount); ++id) {
    types.push_back(typeOf(model.bpe, id));
    // llama.cpp wants every spelling to be distinct.
    tokens.push_back(types.back() == kUnused ? fmt::format("[PAD{}]", id)
                                             : std::string(model.bpe.vocabulary.spelling(id)));
  }
  for (const AddedToken& token : model.addedTokens) {
    if (std::cmp_less(token.id, rowCount)) types[token.id] = token.control ? kControl : kUserDefined;
  }
  metadata.setStrings(kTokensKey, tokens);
  metadata.setInt32s(kTypesKey, types);
}

}  // namespace

TokenizerModel readGgufVocabulary(const GgufMetadata& metadata) {
  const std::string_view name = required(metadata.getString(kModelKey), kModelKey);
  if (name != "gpt2" && name != "llama" && name != "gemma4") refuse(kModelKey, name, "gpt2, llama and gemma4");
  TokenizerModel model;
  readTokens(metadata, model.bpe.vocabulary);
  const auto readRules = name == "gpt2" ? readByteLevel : (name == "llama" ? readSentencePiece : readGemma4);
  const bool addsBos = readRules(metadata, model);
  readSpecialTokens(metadata, model);
  if (metadata.getBool(kAddBosKey).value_or(addsBos)) model.addedBos = model.special.bos;
  return model;
}

void writeGgufVocabulary(const Tokenizer& tokenizer, size_t rowCount, GgufMetadata& metadata) {
  const TokenizerModel& model = tokenizer.model();
  // Added tokens that the model has no row for are common, and are left out.
  for (auto id = static_cast<int64_t>(rowCount); id < tokenizer.size(); ++id) {
    if (model.bpe.vocabulary.kind(static_cast<int32_t>(id)) != TokenKind::kNormal) continue;
    fail(ErrorKind::kInvalidInput, "the tokenizer has {} tokens but the embedding has {} rows. Use the model's own.",
         tokenizer.size(), rowCount);
  }
  if (model.bpe.alphabet == Alphabet::kByteLevel) {
    writeByteLevel(model, metadata);
  } else {
    writeSentencePiece(model, rowCount, metadata);
  }
  writeTokens(model, rowCount, metadata);
  SpecialTokens special = model.special;
  if (model.addedBos) special.bos = model.addedBos;
  for (const Role& role : kRoles) {
    const std::optional<int32_t> id = special.*role.token;
    if (id && std::cmp_less(*id, rowCount)) metadata.setUint32(role.key, *id);
  }
  metadata.setBool(kAddBosKey, tokenizer.addsBos());
}

}  // namespace reprise
