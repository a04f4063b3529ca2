#include "text/bpe/vocabulary.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

uint32_t hashOf(std::string_view text) { return static_cast<uint32_t>(std::hash<std::string_view>{}(text)); }

}  // namespace

void Vocabulary::reserve(size_t tokens, size_t totalBytes) {
  entries_.reserve(std::min<size_t>(tokens, kMaxTokens));
  spellings_.reserve(std::min(totalBytes, kMaxTotalBytes));
}

void Vocabulary::set(int64_t id, std::string_view spelling, TokenKind kind) {
  if (id < 0 || id >= kMaxTokens) {
    fail(ErrorKind::kInvalidInput, "token \"{}\" has the id {}, but ids run from 0 to {}", printable(spelling), id,
         kMaxTokens - 1);
  }
  if (spelling.size() > kMaxTokenBytes || spellings_.size() + spelling.size() > kMaxTotalBytes) {
    fail(ErrorKind::kInvalidInput, "token {} passes the limit of {} bytes a token or {} MiB in all", id, kMaxTokenBytes,
         kMaxTotalBytes >> 20);
  }
  if (id >= size()) entries_.resize(id + 1);
  entries_[id] = {static_cast<uint32_t>(spellings_.size()), static_cast<uint16_t>(spelling.size()), kind};
  spellings_ += spelling;
}

void Vocabulary::index() {
  ids_ = IdTable(entries_.size());
  for (int32_t id = 0; id < size(); ++id) {
    if (kind(id) == TokenKind::kUnused) continue;
    const auto spelledAlike = [&](int32_t other) { return spelling(other) == spelling(id); };
    ids_.set(hashOf(spelling(id)), spelledAlike, id);
  }
}

std::optional<int32_t> Vocabulary::find(std::string_view wanted) const {
  return ids_.find(hashOf(wanted), [&](int32_t other) { return spelling(other) == wanted; });
}

}  // namespace reprise
