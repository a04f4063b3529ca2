#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/bpe/id_table.h"

namespace reprise {

enum class TokenKind : uint8_t {
  kUnused,   // A gap in the ids.
  kNormal,   // Spelled in the tokenizer's alphabet.
  kAdded,    // Spelled as it appears in text.
  kControl,  // Likewise, but never read from users' text.
};

// Every token as its file spells it, in flat tables.
class Vocabulary {
 public:
  static constexpr int64_t kMaxTokens = int64_t{1} << 21;
  static constexpr size_t kMaxTokenBytes = UINT16_MAX;
  static constexpr size_t kMaxTotalBytes = size_t{128} << 20;

  void reserve(size_t tokens, size_t totalBytes);

  // `find` sees the change after the next `index`.
  void set(int64_t id, std::string_view spelling, TokenKind kind);
  void index();

  void setKind(int32_t id, TokenKind kind) { entries_[id].kind = kind; }

  int32_t size() const { return static_cast<int32_t>(entries_.size()); }
  size_t totalBytes() const { return spellings_.size(); }
  bool contains(int64_t id) const { return id >= 0 && id < size(); }
  TokenKind kind(int32_t id) const { return entries_[id].kind; }
  std::string_view spelling(int32_t id) const { return {spellings_.data() + entries_[id].offset, entries_[id].length}; }
  std::optional<int32_t> find(std::string_view spelling) const;

 private:
  struct Entry {
    uint32_t offset = 0;
    uint16_t length = 0;
    TokenKind kind = TokenKind::kUnused;
  };

  std::string spellings_;
  std::vector<Entry> entries_;
  IdTable ids_;
};

}  // namespace reprise
