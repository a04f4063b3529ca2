#include "text/bpe/bpe.h"

#include <algorithm>
#include <queue>
#include <span>
#include <tuple>
#include <utility>

#include "base/utf8.h"

namespace reprise {
namespace {

uint32_t hashOf(int32_t left, int32_t right) {
  return (static_cast<uint64_t>(left) * Vocabulary::kMaxTokens + right) * 0x9E3779B97F4A7C15 >> 32;
}

auto joins(const std::vector<Merge>& merges, int32_t left, int32_t right) {
  return [&merges, left, right](int32_t rank) { return merges[rank].left == left && merges[rank].right == right; };
}

std::optional<int32_t> findJoined(const Vocabulary& vocabulary, std::string_view left, std::string_view right) {
  std::string joined(left);
  return vocabulary.find(joined += right);
}

// Tokens are mostly numbered in the order of their merges, so two guesses save a lookup that misses the CPU's cache.
std::optional<int32_t> findMergeResult(const Bpe& bpe, std::string_view left, std::string_view right) {
  const int32_t previous = bpe.merges.empty() ? 0 : bpe.merges.back().result;
  for (const int32_t guess : {previous + 1, previous}) {
    if (!bpe.vocabulary.contains(guess) || bpe.vocabulary.kind(guess) == TokenKind::kUnused) continue;
    const std::string_view joined = bpe.vocabulary.spelling(guess);
    if (joined.starts_with(left) && joined.substr(left.size()) == right) return guess;
  }
  return findJoined(bpe.vocabulary, left, right);
}

// Appends one token for each character or byte.
void appendSymbols(const Bpe& bpe, std::string_view word, std::vector<int32_t>& ids) {
  const bool byteLevel = bpe.alphabet == Alphabet::kByteLevel;
  const auto byteToken = [&](char byte) { return bpe.byteTokens[static_cast<uint8_t>(byte)]; };
  bool afterUnknown = false;
  while (!word.empty()) {
    const std::string_view symbol = word.substr(0, byteLevel ? 1 : decodeUtf8(word).length);
    word.remove_prefix(symbol.size());
    const bool fuses = std::exchange(afterUnknown, false) && bpe.fuseUnknown;
    if (const std::optional<int32_t> id = byteLevel ? byteToken(symbol[0]) : bpe.vocabulary.find(symbol)) {
      ids.push_back(*id);
    } else if (bpe.byteFallback &&
               std::ranges::all_of(symbol, [&](char byte) { return byteToken(byte).has_value(); })) {
      for (const char byte : symbol) ids.push_back(*byteToken(byte));
    } else if (bpe.unknown) {
      if (!fuses) ids.push_back(*bpe.unknown);
      afterUnknown = true;
    }
  }
}

// Merges a word's symbols in place, through a linked list and a heap of the pairs that could merge.
class Merger {
 public:
  Merger(const Bpe& bpe, std::span<int32_t> ids) : bpe_(bpe), ids_(ids), links_(ids.size()) {
    for (size_t i = 0; i < ids.size(); ++i) links_[i] = {i - 1, i + 1};
    for (size_t i = 0; i < ids.size(); ++i) offer(i);
  }

  static constexpr int32_t kAbsorbed = -1;

  void run() {
    while (!candidates_.empty()) {
      const Candidate best = candidates_.top();
      candidates_.pop();
      const size_t left = best.position;
      const std::optional<Candidate> current = candidateAt(left);
      if (!current || current->result != best.result) continue;
      const size_t right = links_[left].next;
      ids_[left] = best.result;
      ids_[right] = kAbsorbed;
      links_[left].next = links_[right].next;
      if (links_[left].next < ids_.size()) links_[links_[left].next].previous = left;
      if (left > 0) offer(links_[left].previous);
      offer(left);
    }
  }

 private:
  struct Link {
    size_t previous;
    size_t next;
  };

  struct Candidate {
    double urgency;
    size_t position;
    int32_t result;

    bool operator<(const Candidate& other) const {
      return std::tie(urgency, other.position) < std::tie(other.urgency, position);
    }
  };

  std::optional<Candidate> candidateAt(size_t position) const {
    if (ids_[position] == kAbsorbed || links_[position].next == ids_.size()) return std::nullopt;
    const int32_t left = ids_[position];
    const int32_t right = ids_[links_[position].next];
    const Vocabulary& vocabulary = bpe_.vocabulary;
    if (!bpe_.scores.empty()) {
      const std::optional<int32_t> id = findJoined(vocabulary, vocabulary.spelling(left), vocabulary.spelling(right));
      return id ? std::optional(Candidate{bpe_.scores[*id], position, *id}) : std::nullopt;
    }
    const std::optional<int32_t> rank = bpe_.mergeRanks.find(hashOf(left, right), joins(bpe_.merges, left, right));
    if (!rank) return std::nullopt;
    return Candidate{-static_cast<double>(*rank), position, bpe_.merges[*rank].result};
  }

  void offer(size_t position) {
    const std::optional<Candidate> candidate = candidateAt(position);
    // Merging must not forge the control token that a user typed.
    if (candidate && bpe_.vocabulary.kind(candidate->result) != TokenKind::kControl) candidates_.push(*candidate);
  }

  const Bpe& bpe_;
  std::span<int32_t> ids_;
  std::vector<Link> links_;
  std::priority_queue<Candidate> candidates_;
};

}  // namespace

bool Bpe::addMerge(std::string_view left, std::string_view right) {
  const std::optional<int32_t> leftId = vocabulary.find(left);
  const std::optional<int32_t> rightId = vocabulary.find(right);
  const std::optional<int32_t> result = findMergeResult(*this, left, right);
  if (!leftId || !rightId || !result) return false;
  merges.push_back({*leftId, *rightId, *result});
  return true;
}

bool Bpe::addMerge(std::string_view leftSpaceRight) {
  const size_t space = leftSpaceRight.find(' ', 1);
  return space != std::string_view::npos && addMerge(leftSpaceRight.substr(0, space), leftSpaceRight.substr(space + 1));
}

void Bpe::index() {
  mergeRanks = IdTable(merges.size());
  int32_t rank = 0;
  for (const Merge& merge : merges) {
    mergeRanks.set(hashOf(merge.left, merge.right), joins(merges, merge.left, merge.right), rank++);
  }
  for (size_t byte = 0; byte < byteTokens.size(); ++byte) {
    byteTokens[byte] = vocabulary.find(spellLoneByte(alphabet, static_cast<uint8_t>(byte)));
  }
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (ignoreMerges) {
    const std::optional<int32_t> whole = vocabulary.find(spell(alphabet, word));
    if (whole && vocabulary.kind(*whole) == TokenKind::kNormal) {
      ids.push_back(*whole);
      return;
    }
  }
  const auto start = static_cast<ptrdiff_t>(ids.size());
  appendSymbols(*this, word, ids);
  Merger(*this, std::span(ids).subspan(start)).run();
  ids.erase(std::remove(ids.begin() + start, ids.end(), Merger::kAbsorbed), ids.end());
}

}  // namespace reprise
