#include "text/hf/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>

#include "base/files.h"
#include "text/hf/fields.h"
#include "text/hf/pipeline.h"
#include "text/hf/tokenizer_classes.h"
#include "text/hf/vocabulary_files.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

using AddedTokens = std::map<int32_t, AddedToken>;

Json readIfPresent(const fs::path& path) { return isPresent(path) ? readJsonObject(path) : Json::object(); }

// tokenizer_config.json, with the two files that it has replaced folded in.
Json readSettings(const fs::path& folder) {
  Json settings = readIfPresent(folder / "tokenizer_config.json");
  if (settings.contains("added_tokens_decoder")) return settings;
  settings.update(readIfPresent(folder / "special_tokens_map.json"));
  settings["added_tokens"] = Json::array();
  const Json ids = readIfPresent(folder / "added_tokens.json");
  for (const auto& [text, id] : ids.items()) settings["added_tokens"].push_back({{"id", id}, {"content", text}});
  return settings;
}

// Returns tokenizer.json without its vocabulary and merges, or null for the older files.
Json readBpe(const fs::path& folder, Bpe& bpe) {
  if (isPresent(folder / "tokenizer.json")) return readTokenizerJson(folder / "tokenizer.json", bpe);
  if (isPresent(folder / "vocab.json") && isPresent(folder / "merges.txt")) {
    readVocabAndMerges(folder / "vocab.json", folder / "merges.txt", bpe);
    return nullptr;
  }
  for (const char* other : {"tokenizer.model", "tekken.json"}) {
    if (!isPresent(folder / other)) continue;
    fail(ErrorKind::kUnsupported,
         "it has {} but no tokenizer.json. Write one with `AutoTokenizer.from_pretrained(folder)"
         ".save_pretrained(folder)` in transformers.",
         other);
  }
  fail(ErrorKind::kNotFound,
       "it has no tokenizer.json, nor vocab.json with merges.txt. Copy them from the model's repository.");
}

// Some models, such as DeepSeek's, leave their turn markers unmarked, and users could forge them.
bool looksLikeControl(std::string_view text) {
  return (text.starts_with("<|") && text.ends_with("|>")) || (text.starts_with("<｜") && text.ends_with("｜>"));
}

// `entry` is the token's text, or an object with its text and options.
AddedToken readToken(const Json& entry, bool special) {
  AddedToken token{.text = entry.is_string() ? entry.get<std::string>() : stringField(entry, "content")};
  token.control = special || looksLikeControl(token.text);
  token.normalized = boolField(entry, "normalized", !special);
  token.singleWord = boolField(entry, "single_word");
  token.leftStrip = boolField(entry, "lstrip");
  token.rightStrip = boolField(entry, "rstrip");
  return token;
}

void addToken(int64_t id, const Json& entry, Vocabulary& vocabulary, AddedTokens& tokens) {
  AddedToken token = readToken(entry, boolField(entry, "special"));
  token.id = static_cast<int32_t>(id);
  if (!vocabulary.contains(id) || vocabulary.spelling(token.id) != token.text) {
    vocabulary.set(id, token.text, TokenKind::kAdded);
  }
  tokens[token.id] = token;
}

AddedTokens readAddedTokens(const Json& file, const Json& settings, Vocabulary& vocabulary) {
  constexpr int64_t kNoId = -1;
  AddedTokens tokens;
  for (const Json* source : {&settings, &file}) {
    for (const Json& entry : listField(*source, "added_tokens")) {
      const Json& id = field(entry, "id");
      addToken(id.is_number_integer() ? id.get<int64_t>() : kNoId, entry, vocabulary, tokens);
    }
  }
  for (const auto& [key, entry] : typedField(settings, "added_tokens_decoder", Json::value_t::object).items()) {
    int64_t id = kNoId;
    std::from_chars(key.data(), key.data() + key.size(), id);
    addToken(id, entry, vocabulary, tokens);
  }
  vocabulary.index();
  return tokens;
}

// A token that the settings name is a control token, whether or not it was listed as added.
std::optional<int32_t> markControl(const Json& entry, const Vocabulary& vocabulary, AddedTokens& tokens) {
  AddedToken token = readToken(entry, true);
  const std::optional<int32_t> id = token.text.empty() ? std::nullopt : vocabulary.find(token.text);
  if (!id) return std::nullopt;
  token.id = *id;
  tokens.try_emplace(*id, token).first->second.control = true;
  return id;
}

constexpr std::array kTokenLists = {"additional_special_tokens", "extra_special_tokens"};

// The rows of the model's embeddings, as far as its config tells.
int64_t embeddingRows(const Json& config) {
  for (const Json* section : {&config, &field(config, "text_config")}) {
    if (const Json& size = field(*section, "vocab_size"); size.is_number_integer()) return size.get<int64_t>();
  }
  return Vocabulary::kMaxTokens;
}

// transformers gives the next free ids to listed tokens that no file has numbered. MiniMax-H3's <d> is one.
void numberListedTokens(const Json& settings, int64_t rows, Vocabulary& vocabulary) {
  std::set<std::string> added;
  for (const char* key : kTokenLists) {
    for (const Json& entry : field(settings, key)) {
      const std::string text = readToken(entry, true).text;
      if (text.empty() || vocabulary.size() >= rows || vocabulary.find(text) || !added.insert(text).second) continue;
      vocabulary.set(vocabulary.size(), text, TokenKind::kAdded);
    }
  }
  if (!added.empty()) vocabulary.index();
}

SpecialTokens readSpecialTokens(const Json& settings, const TokenizerClass& defaults, const Vocabulary& vocabulary,
                                AddedTokens& tokens) {
  for (const auto& [key, value] : settings.items()) {
    if (key.ends_with("_token")) markControl(value, vocabulary, tokens);
    if (std::ranges::count(kTokenLists, key) == 0) continue;
    for (const Json& entry : value) markControl(entry, vocabulary, tokens);
  }
  const auto role = [&](const char* key, std::string_view fallback) {
    const Json standard = std::string(fallback);
    return markControl(settings.contains(key) ? field(settings, key) : standard, vocabulary, tokens);
  };
  return {role("bos_token", defaults.bos), role("eos_token", defaults.eos), role("pad_token", defaults.pad),
          role("unk_token", defaults.unk)};
}

}  // namespace

TokenizerModel readTokenizerFiles(const fs::path& folder, const Json* config) {
  TokenizerModel model;
  const Json file = readBpe(folder, model.bpe);
  const Json settings = readSettings(folder);
  const Json noConfig;
  const TokenizerClass* tokenizerClass = chooseTokenizerClass(settings, config != nullptr ? *config : noConfig, file);
  if (tokenizerClass != nullptr) {
    tokenizerClass->buildPipeline(settings, model);
  } else if (!file.is_null()) {
    readPipeline(file, model);
  } else {
    refuse("tokenizer_class", stringField(settings, "tokenizer_class"),
           "GPT2Tokenizer and Qwen2Tokenizer without a tokenizer.json");
  }

  Vocabulary& vocabulary = model.bpe.vocabulary;
  AddedTokens tokens = readAddedTokens(file, settings, vocabulary);
  if (vocabulary.size() == 0) fail(ErrorKind::kInvalidInput, "its vocabulary is empty");
  numberListedTokens(settings, embeddingRows(config != nullptr ? *config : noConfig), vocabulary);
  model.special =
      readSpecialTokens(settings, tokenizerClass != nullptr ? *tokenizerClass : TokenizerClass{}, vocabulary, tokens);
  for (auto& [id, token] : tokens) {
    if (token.control) vocabulary.setKind(id, TokenKind::kControl);
    model.addedTokens.push_back(std::move(token));
  }
  // What stands before Whisper's text depends on the language and the task, so the transcriber writes it.
  if (tokenizerClass != nullptr && tokenizerClass->name == "WhisperTokenizer") return model;
  // The reference heeds add_bos_token only where there is no tokenizer.json.
  if (!file.is_null()) {
    model.addedBos = readAddedBos(file, vocabulary);
  } else if (boolField(settings, "add_bos_token")) {
    model.addedBos = model.special.bos;
  }
  return model;
}

}  // namespace reprise
