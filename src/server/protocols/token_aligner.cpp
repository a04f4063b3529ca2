#include "server/protocols/token_aligner.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/utf8.h"

namespace reprise::server {

TokenAligner::TokenAligner(const Tokenizer& tokenizer, std::span<const int32_t> endTokens, DecodeOptions options,
                           Unit unit)
    : tokenizer_(tokenizer), endTokens_(endTokens), detokenizer_(tokenizer, std::move(options)), unit_(unit) {}

std::vector<AlignedToken> TokenAligner::push(const StreamChunk& chunk) {
  for (size_t i = 0; i < chunk.tokenIds.size(); ++i) {
    detokenizer_.push(chunk.tokenIds[i], decoded_);
    waiting_.push_back({{chunk.tokenIds[i], tokens_++, chunk.logprobs.at(i)}, decoded_.size()});
  }
  if (chunk.finishReason != FinishReason::kNotFinished && !waiting_.empty()) {
    detokenizer_.finish(decoded_);
    // A guide that is complete ends the answer with no end token.
    const int32_t id = waiting_.back().token.id;
    endsInToken_ = chunk.finishReason == FinishReason::kEndId &&
                   (tokenizer_.isControl(id) || std::ranges::count(endTokens_, id) > 0);
    // An end token has no share, even of a character that it cuts off.
    std::for_each(waiting_.end() - (endsInToken_ && waiting_.size() > 1 ? 2 : 1), waiting_.end(),
                  [&](Waiting& last) { last.decodedEnd = decoded_.size(); });
  }
  thoughts_ += chunk.reasoning;
  if (text_.empty() && !chunk.text.empty()) {
    if (const size_t found = decoded_.find(thoughts_); found != std::string::npos) at_ = found + thoughts_.size();
    at_ = locate(chunk.text);
  }
  text_ += chunk.text;

  std::vector<AlignedToken> settled;
  while (!waiting_.empty() && settleFirst(chunk.finishReason)) {
    settled.push_back(std::move(waiting_.front().token));
    waiting_.pop_front();
  }
  return settled;
}

size_t TokenAligner::endOf(const Waiting& waiting) const {
  const std::string_view own = tokenizer_.bytes(waiting.token.id);
  const bool splits = unit_ == Unit::kBytes && !tokenizer_.isControl(waiting.token.id) &&
                      std::string_view(decoded_).substr(start_).starts_with(own);
  return std::max(waiting.decodedEnd, start_ + (splits ? own.size() : 0));
}

// Where text goes on after thoughts or a call. A short one may also be found inside their closing tag, so a match at
// the start of a word or a token is preferred.
size_t TokenAligner::locate(std::string_view text) const {
  constexpr size_t kEnoughToTell = 16;
  const std::string_view head = text.substr(0, kEnoughToTell);
  for (size_t at = decoded_.find(head, at_); at != std::string::npos; at = decoded_.find(head, at + 1)) {
    if (at == start_ || decoded_[at - 1] == ' ' || decoded_[at - 1] == '\n' ||
        std::ranges::binary_search(waiting_, at, {}, &Waiting::decodedEnd)) {
      return at;
    }
  }
  const size_t anywhere = decoded_.find(head.front(), at_);
  return anywhere == std::string::npos ? at_ : anywhere;
}

// False where later chunks must tell.
bool TokenAligner::settleFirst(FinishReason finish) {
  const bool finished = finish != FinishReason::kNotFinished;
  Waiting& first = waiting_.front();
  const size_t end = endOf(first);
  const std::string_view own = tokenizer_.bytes(first.token.id);
  // It may end inside a character, or be the end token.
  const bool inDoubt = end == start_ || validUtf8Prefix(own) < own.size();
  if (!finished && inDoubt && decoded_.size() == first.decodedEnd) return false;

  const std::string_view rest = std::string_view(text_).substr(shared_);
  if (!rest.empty() && at_ < decoded_.size() && decoded_[at_] != rest.front()) at_ = locate(rest);
  const bool isLast = finished && waiting_.size() == 1;
  const size_t share = isLast ? rest.size() : end - std::min(at_, end);
  if (!finished && share > rest.size()) return false;

  first.token.bytes = rest.substr(0, share);
  // Control tokens amid the text count as part of it.
  const bool isSilent = end == start_ && end == at_ && !(isLast && endsInToken_);
  first.token.inText = !first.token.bytes.empty() || isSilent;
  shared_ += first.token.bytes.size();
  at_ += first.token.bytes.size();
  start_ = end;
  return true;
}

}  // namespace reprise::server
