#include "text/hf/tokenizer_classes.h"

#include <algorithm>
#include <array>

#include "text/hf/fields.h"

namespace reprise {
namespace {

void buildGpt2(const Json& settings, TokenizerModel& model) {
  if (boolField(settings, "add_prefix_space")) model.preTokenizers.emplace_back(MarkSpaces{" "});
  model.preTokenizers.emplace_back(Split{Regex(kGpt2Pattern)});
}

template <const std::string_view& kPattern>
void buildQwen(const Json& settings, TokenizerModel& model) {
  model.normalizers.emplace_back(UnicodeForm{});
  model.preTokenizers.emplace_back(Split{Regex(kPattern)});
  if (boolField(settings, "add_prefix_space")) model.preTokenizers.emplace_back(MarkSpaces{" "});
}

void useSentencePiece(Bpe& bpe) {
  bpe.alphabet = Alphabet::kSentencePiece;
  bpe.byteFallback = true;
  bpe.fuseUnknown = true;
}

void buildLlama(const Json& settings, TokenizerModel& model) {
  useSentencePiece(model.bpe);
  MarkSpaces marking{std::string(kSpaceMark), MarkSpaces::Prefix::kNever};
  if (boolField(settings, "add_prefix_space", true)) {
    marking.prefix = boolField(settings, "legacy") ? MarkSpaces::Prefix::kAlways : MarkSpaces::Prefix::kFirst;
    model.leadingSpace = LeadingSpace::kDropOne;
  }
  model.preTokenizers.emplace_back(marking);
}

void buildGemma(const Json& /*settings*/, TokenizerModel& model) {
  useSentencePiece(model.bpe);
  model.bpe.unknown = model.bpe.vocabulary.find("<unk>");
  model.normalizers.emplace_back(Replace{Regex(" "), std::string(kSpaceMark)});
}

constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr std::array<TokenizerClass, 6> kClasses = {{
    {"GPT2Tokenizer", buildGpt2, kEndOfText, kEndOfText, "", kEndOfText},
    {"Qwen2Tokenizer", buildQwen<kQwen2Pattern>, "", kEndOfText, kEndOfText, kEndOfText},
    {"Qwen3_5Tokenizer", buildQwen<kQwen35Pattern>, "", kEndOfText, kEndOfText, kEndOfText},
    {"WhisperTokenizer", buildGpt2, kEndOfText, kEndOfText, "", kEndOfText},
    {"LlamaTokenizer", buildLlama, "<s>", "</s>", "", "<unk>"},
    {"GemmaTokenizer", buildGemma, "<bos>", "<eos>", "<pad>", "<unk>"},
}};

struct ModelType {
  std::string_view name;
  std::string_view tokenizerClass;
  bool overridesFiles;  // The class that this type's files name is known to be wrong.
};

constexpr auto kModelTypes = std::to_array<ModelType>({
    {"gemma3", "GemmaTokenizer", false},
    {"gemma3_text", "GemmaTokenizer", false},
    {"gpt2", "GPT2Tokenizer", false},
    {"mistral", "TokenizersBackend", true},
    {"qwen2", "Qwen2Tokenizer", true},
    {"qwen3", "Qwen2Tokenizer", false},
    {"qwen3_moe", "Qwen2Tokenizer", false},
    {"qwen3_5", "Qwen3_5Tokenizer", true},
    {"qwen3_5_text", "Qwen3_5Tokenizer", false},
    {"qwen3_5_moe", "Qwen3_5Tokenizer", true},
    {"qwen3_5_moe_text", "Qwen3_5Tokenizer", true},
    {"whisper", "WhisperTokenizer", true},
});

}  // namespace

const TokenizerClass* chooseTokenizerClass(const Json& settings, const Json& config, const Json& file) {
  std::string name = stringField(settings, "tokenizer_class", stringField(config, "tokenizer_class"));
  if (name.ends_with("Fast")) name.resize(name.rfind("Fast"));
  const auto* type = std::ranges::find(kModelTypes, stringField(config, "model_type"), &ModelType::name);
  if (type != kModelTypes.end() && (type->overridesFiles || name.empty())) name = type->tokenizerClass;
  // Many models with Llama 3's byte-level tokenizer name Llama 2's class.
  if (name == "LlamaTokenizer" && file.dump().find(R"("ByteLevel")") != std::string::npos) return nullptr;
  const auto* chosen = std::ranges::find(kClasses, name, &TokenizerClass::name);
  return chosen == kClasses.end() ? nullptr : chosen;
}

}  // namespace reprise
