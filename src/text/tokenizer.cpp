#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "text/bpe/tokenizer_model.h"
#include "text/gguf_vocabulary.h"
#include "text/hf/tokenizer_files.h"

namespace reprise {
namespace {

// The added tokens that are sought in raw text, or in normalized text and then in their own normalized form.
std::vector<AddedToken> addedTokens(const TokenizerModel& model, bool normalized) {
  std::vector<AddedToken> tokens;
  for (AddedToken token : model.addedTokens) {
    if (token.normalized != normalized) continue;
    token.text = sanitizeUtf8(token.text);
    if (normalized) token.text = normalize(MarkedText(token.text), model.normalizers).text();
    tokens.push_back(std::move(token));
  }
  return tokens;
}

void appendTokenBytes(const Bpe& bpe, TokenKind kind, std::string_view spelling, std::string& bytes) {
  // Added tokens are plain text, but SentencePiece's may still hold space marks.
  if (kind == TokenKind::kNormal || (kind == TokenKind::kAdded && bpe.alphabet == Alphabet::kSentencePiece)) {
    appendUnspelled(bpe.alphabet, spelling, bytes);
  } else if (kind != TokenKind::kUnused) {
    bytes += spelling;
  }
}

}  // namespace

struct Tokenizer::State {
  explicit State(TokenizerModel loaded) : model(std::move(loaded)), rawTokens(addedTokens(model, false)) {
    model.bpe.index();
    std::vector<AddedToken> normalized = addedTokens(model, true);
    tabulateBytes(normalized);
    normalizedTokens = AddedTokenMatcher(std::move(normalized));
  }

  void tabulateBytes(std::span<const AddedToken> normalized) {
    const Vocabulary& vocabulary = model.bpe.vocabulary;
    bytes.reserve(vocabulary.totalBytes());
    offsets.resize(vocabulary.size() + 1);
    for (int32_t id = 0; id < vocabulary.size(); ++id) {
      std::string_view spelling = vocabulary.spelling(id);
      if (!normalized.empty() && normalized.front().id == id) {
        // It stands for what it matched, such as a space in front.
        if (!normalized.front().control) spelling = normalized.front().text;
        normalized = normalized.subspan(1);
      }
      appendTokenBytes(model.bpe, vocabulary.kind(id), spelling, bytes);
      offsets[id + 1] = static_cast<uint32_t>(bytes.size());
      maxTokenBytes = std::max(maxTokenBytes, bytes.size() - offsets[id]);
    }
  }

  // Encodes a stretch that holds none of the tokens that are sought in raw text.
  void encodeStretch(MarkedText stretch, bool startsText, std::vector<int32_t>& ids) const {
    stretch = normalize(std::move(stretch), model.normalizers);
    for (const Fragment& fragment : normalizedTokens.split(stretch)) {
      if (fragment.token) {
        ids.push_back(*fragment.token);
        continue;
      }
      forEachWord(fragment.range.of(stretch.text()), startsText && fragment.range.begin == 0, model.preTokenizers,
                  [&](std::string_view word) { model.bpe.encode(word, ids); });
    }
  }

  TokenizerModel model;
  AddedTokenMatcher rawTokens;
  AddedTokenMatcher normalizedTokens;
  std::string bytes;              // What the tokens stand for, end to end,
  std::vector<uint32_t> offsets;  // and where each one starts.
  size_t maxTokenBytes = 0;
};

Tokenizer Tokenizer::load(const Checkpoint& checkpoint) {
  try {
    return Tokenizer(checkpoint.gguf ? readGgufVocabulary(*checkpoint.gguf)
                                     : readTokenizerFiles(checkpoint.folder, checkpoint.config.get()));
  } catch (const Error& error) {
    // A message that ends a sentence already gives its own fix.
    std::string_view fix = error.kind() == ErrorKind::kUnsupported ? ". Use a model with another tokenizer."
                                                                   : ". Download the model again.";
    if (std::string_view(error.what()).ends_with('.')) fix = "";
    fail(error.kind(), "cannot load the tokenizer of {}: {}{}", checkpoint.path.string(), error.what(), fix);
  }
}

Tokenizer::Tokenizer(TokenizerModel model) : state_(std::make_shared<State>(std::move(model))) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text, std::span<const ByteRange> plain, Bos bos) const {
  const MarkedText valid = replaceInvalidUtf8(MarkedText(text, plain));
  std::vector<int32_t> ids;
  for (const Fragment& fragment : state_->rawTokens.split(valid)) {
    if (fragment.token) {
      ids.push_back(*fragment.token);
    } else {
      state_->encodeStretch(valid.slice(fragment.range), fragment.range.begin == 0, ids);
    }
  }
  const std::optional<int32_t> wanted = bos == Bos::kIfWanted ? model().addedBos : std::nullopt;
  if (wanted && (ids.empty() || ids.front() != *wanted)) ids.insert(ids.begin(), *wanted);
  return ids;
}

int32_t Tokenizer::size() const { return model().bpe.vocabulary.size(); }

std::string_view Tokenizer::bytes(int32_t id) const {
  if (!model().bpe.vocabulary.contains(id)) return {};
  return ByteRange{state_->offsets[id], state_->offsets[id + 1]}.of(state_->bytes);
}

size_t Tokenizer::maxTokenBytes() const { return state_->maxTokenBytes; }

std::optional<int32_t> Tokenizer::find(std::string_view text) const {
  const Bpe& bpe = model().bpe;
  const std::optional<int32_t> loneByte =
      text.size() == 1 ? bpe.byteTokens[static_cast<uint8_t>(text[0])] : std::nullopt;
  for (const auto id : {bpe.vocabulary.find(text), bpe.vocabulary.find(spell(bpe.alphabet, text)), loneByte}) {
    if (id && bytes(*id) == text) return id;
  }
  return std::nullopt;
}

bool Tokenizer::isControl(int32_t id) const {
  const Vocabulary& vocabulary = model().bpe.vocabulary;
  return vocabulary.contains(id) && vocabulary.kind(id) == TokenKind::kControl;
}

const SpecialTokens& Tokenizer::special() const { return model().special; }

bool Tokenizer::addsBos() const { return model().addedBos.has_value(); }

std::string Tokenizer::text(std::optional<int32_t> id) const { return id ? std::string(bytes(*id)) : std::string(); }

const TokenizerModel& Tokenizer::model() const { return state_->model; }

}  // namespace reprise
