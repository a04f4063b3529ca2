#include "text/detokenizer.h"

#include <utility>

#include "base/utf8.h"
#include "text/bpe/tokenizer_model.h"

namespace reprise {
namespace {

constexpr size_t kMaxPendingBytes = 3;
constexpr size_t kReplacementBytes = 3;

}  // namespace

Detokenizer::Detokenizer(Tokenizer tokenizer, DecodeOptions options)
    : tokenizer_(std::move(tokenizer)),
      keepControlTokens_(options.keepControlTokens),
      markers_(std::move(options.markers)),
      atStart_(!options.continuesText) {
  pending_.reserve(kMaxPendingBytes + tokenizer_.maxTokenBytes());
}

void Detokenizer::push(int32_t id, std::string& out) {
  if (const std::optional<char> marker = markers_.byteOf(id)) {
    appendPending(true, out);
    out += *marker;
    atStart_ = false;
    return;
  }
  std::string_view bytes = tokenizer_.bytes(id);
  if (bytes.empty() || (!keepControlTokens_ && tokenizer_.isControl(id))) return;
  const LeadingSpace rule = std::exchange(atStart_, false) ? tokenizer_.model().leadingSpace : LeadingSpace::kKept;
  if (rule == LeadingSpace::kDropOne && bytes.starts_with(' ')) bytes.remove_prefix(1);
  pending_ += bytes;
  if (rule == LeadingSpace::kDropAllInFirstToken) std::erase(pending_, ' ');
  appendPending(false, out);
}

void Detokenizer::finish(std::string& out) { appendPending(true, out); }

size_t Detokenizer::maxChunkBytes() const {
  return (kMaxPendingBytes + tokenizer_.maxTokenBytes()) * kReplacementBytes;
}

void Detokenizer::appendPending(bool atEnd, std::string& out) {
  // The reference replaces each stray byte token, but a broken character of byte-level tokens as one.
  const bool replacesEachByte = tokenizer_.model().bpe.alphabet == Alphabet::kSentencePiece;
  size_t done = 0;
  while (done < pending_.size()) {
    const Utf8Char next = decodeUtf8(std::string_view(pending_).substr(done));
    if (next.status == Utf8Char::Status::kIncomplete && !atEnd) break;
    appendUtf8(out, next.codePoint);
    done += next.status != Utf8Char::Status::kValid && replacesEachByte ? 1 : next.length;
  }
  pending_.erase(0, done);
}

std::string decode(const Tokenizer& tokenizer, std::span<const int32_t> ids, DecodeOptions options) {
  Detokenizer detokenizer(tokenizer, std::move(options));
  std::string text;
  for (const int32_t id : ids) detokenizer.push(id, text);
  detokenizer.finish(text);
  return text;
}

}  // namespace reprise
