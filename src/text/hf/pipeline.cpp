#include "text/hf/pipeline.h"

#include <initializer_list>
#include <utility>

#include "base/words.h"
#include "text/hf/fields.h"

namespace reprise {
namespace {

constexpr size_t kMaxSteps = 64;

using Steps = std::vector<const Json*>;

// Flattens a stage, which is absent, one step, or a Sequence that lists more under `listKey`.
void collectSteps(const Json& stage, std::string_view listKey, Steps& steps) {
  if (stringField(stage, "type") == "Sequence") {
    for (const Json& inner : listField(stage, listKey)) collectSteps(inner, listKey, steps);
  } else if (!stage.is_null()) {
    steps.push_back(&stage);
  }
  if (steps.size() > kMaxSteps) fail(ErrorKind::kUnsupported, "it has over {} {}", kMaxSteps, listKey);
}

Steps stepsOf(const Json& file, std::string_view stage, std::string_view listKey) {
  Steps steps;
  collectSteps(field(file, stage), listKey, steps);
  return steps;
}

template <class Value>
Value choose(std::string_view what, std::string_view name,
             std::initializer_list<std::pair<std::string_view, Value>> choices) {
  for (const auto& [known, value] : choices) {
    if (known == name) return value;
  }
  refuse(what, name, listed(choices, ", ", [](const auto& choice) { return choice.first; }));
}

Regex readPattern(const Json& step) {
  const Json& pattern = field(step, "pattern");
  if (pattern.contains("Regex")) return Regex(stringField(pattern, "Regex"));
  if (pattern.contains("String")) return Regex::literal(stringField(pattern, "String"));
  fail(ErrorKind::kInvalidInput, "a \"pattern\" has neither \"Regex\" nor \"String\"");
}

Normalizer readNormalizer(const Json& step) {
  const std::string type = stringField(step, "type");
  if (type == "Prepend") return Prepend{stringField(step, "prepend")};
  if (type == "Replace") return Replace{readPattern(step), stringField(step, "content")};
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return UnicodeForm{.compose = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
  }
  refuse("normalizer", type, "NFC, NFD, NFKC, NFKD, Prepend and Replace");
}

Split readSplit(const Json& step) {
  using enum Split::Behavior;
  const auto behavior = choose<Split::Behavior>("Split behavior", stringField(step, "behavior"),
                                                {{"Isolated", kIsolated},
                                                 {"Removed", kRemoved},
                                                 {"MergedWithPrevious", kMergedWithPrevious},
                                                 {"MergedWithNext", kMergedWithNext},
                                                 {"Contiguous", kContiguous}});
  return {readPattern(step), behavior, boolField(step, "invert")};
}

MarkSpaces readMetaspace(const Json& step) {
  using enum MarkSpaces::Prefix;
  const std::string mark = stringField(step, "replacement");
  if (mark != kSpaceMark) refuse("Metaspace replacement", mark, kSpaceMark);
  const std::string scheme =
      stringField(step, "prepend_scheme", boolField(step, "add_prefix_space", true) ? "always" : "never");
  return {mark, choose<MarkSpaces::Prefix>("prepend_scheme", scheme,
                                           {{"always", kAlways}, {"first", kFirst}, {"never", kNever}})};
}

void readPreTokenizer(const Json& step, TokenizerModel& model) {
  const std::string type = stringField(step, "type");
  std::vector<PreTokenizer>& steps = model.preTokenizers;
  // Later steps would have to match ByteLevel's letters instead of the text.
  if (model.bpe.alphabet == Alphabet::kByteLevel) refuse("pre-tokenizer after ByteLevel", type, "ones before it");
  if (type == "Split") {
    steps.emplace_back(readSplit(step));
  } else if (type == "Digits") {
    const bool single = boolField(step, "individual_digits");
    steps.emplace_back(
        Split{Regex(kNumeralPattern), single ? Split::Behavior::kIsolated : Split::Behavior::kContiguous});
  } else if (type == "Metaspace") {
    steps.emplace_back(readMetaspace(step));
    if (boolField(step, "split", true)) steps.emplace_back(Split{Regex(kSpaceMark), Split::Behavior::kMergedWithNext});
  } else if (type == "ByteLevel") {
    if (boolField(step, "add_prefix_space")) steps.emplace_back(MarkSpaces{" "});
    if (boolField(step, "use_regex", true)) steps.emplace_back(Split{Regex(kGpt2Pattern)});
    model.bpe.alphabet = Alphabet::kByteLevel;
  } else {
    refuse("pre-tokenizer", type, "ByteLevel, Digits, Metaspace and Split");
  }
}

void readBpeSettings(const Json& settings, Bpe& bpe) {
  const Json& dropout = field(settings, "dropout");
  if (dropout.is_number() && dropout != 0) refuse("dropout", dropout.dump(), "none");
  bpe.ignoreMerges = boolField(settings, "ignore_merges");
  bpe.byteFallback = boolField(settings, "byte_fallback");
  bpe.fuseUnknown = boolField(settings, "fuse_unk");
  const std::string unknown = stringField(settings, "unk_token");
  if (!unknown.empty()) bpe.unknown = bpe.vocabulary.find(unknown);
}

// Decoding follows from the alphabet. Only a decoder that agrees with it is accepted, and asked about the first space.
LeadingSpace readSentencePieceDecoder(const Steps& steps) {
  LeadingSpace rule = LeadingSpace::kKept;
  bool fused = false;
  for (const Json* step : steps) {
    const std::string type = stringField(*step, "type");
    if (type == "Metaspace") {
      if (readMetaspace(*step).prefix != MarkSpaces::Prefix::kNever) rule = LeadingSpace::kDropAllInFirstToken;
    } else if (type == "Strip" && fused && field(*step, "content") == " " && field(*step, "start") == 1 &&
               field(*step, "stop") == 0) {
      rule = LeadingSpace::kDropOne;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type != "ByteFallback" &&
               (type != "Replace" || readPattern(*step).pattern() != kSpaceMark || field(*step, "content") != " ")) {
      refuse("decoder", type, "Metaspace, or SentencePiece's Replace, ByteFallback, Fuse and Strip, without ByteLevel");
    }
  }
  return rule;
}

void checkByteLevelDecoder(const Steps& steps) {
  for (const Json* step : steps) {
    const std::string type = stringField(*step, "type");
    if (type != "ByteLevel") refuse("decoder", type, "ByteLevel after a ByteLevel pre-tokenizer");
  }
}

std::optional<int32_t> readTemplateBos(const Json& step, const Vocabulary& vocabulary) {
  std::optional<int32_t> bos;
  for (const Json& item : listField(step, "single")) {
    // What follows the text, such as an end token, has no place in a prompt that the model is to continue.
    if (item.contains("Sequence")) break;
    const std::string name = stringField(field(item, "SpecialToken"), "id");
    for (const Json& id : listField(field(field(step, "special_tokens"), name), "ids")) {
      if (bos) fail(ErrorKind::kUnsupported, "its post-processor puts more than one token before a text");
      if (!id.is_number_integer() || !vocabulary.contains(id.get<int64_t>())) {
        fail(ErrorKind::kInvalidInput, "its post-processor gives \"{}\" an id that no token has", printable(name));
      }
      bos = id.get<int32_t>();
    }
  }
  return bos;
}

}  // namespace

void readPipeline(const Json& file, TokenizerModel& model) {
  for (const Json* step : stepsOf(file, "normalizer", "normalizers"))
    model.normalizers.push_back(readNormalizer(*step));
  model.bpe.alphabet = Alphabet::kSentencePiece;
  for (const Json* step : stepsOf(file, "pre_tokenizer", "pretokenizers")) readPreTokenizer(*step, model);
  readBpeSettings(field(file, "model"), model.bpe);
  const Steps decoders = stepsOf(file, "decoder", "decoders");
  if (model.bpe.alphabet == Alphabet::kByteLevel) {
    checkByteLevelDecoder(decoders);
  } else {
    model.leadingSpace = readSentencePieceDecoder(decoders);
  }
}

std::optional<int32_t> readAddedBos(const Json& file, const Vocabulary& vocabulary) {
  std::optional<int32_t> bos;
  for (const Json* step : stepsOf(file, "post_processor", "processors")) {
    const std::string type = stringField(*step, "type");
    if (type == "TemplateProcessing") {
      bos = readTemplateBos(*step, vocabulary);
    } else if (type != "ByteLevel") {
      refuse("post-processor", type, "ByteLevel and TemplateProcessing");
    }
  }
  return bos;
}

}  // namespace reprise
