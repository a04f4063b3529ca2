#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace reprise {

enum class KvType { kF32, kF16, kQ8 };
// 8-bit state has one scale for this many channels of a head.
inline constexpr int kKvBlock = 32;

// A value has a row for each token of the step, or only for each token whose logits are wanted.
enum class Rows { kTokens, kOutputs };

// One page holds the attention state of `pageSize` tokens, for every layer.
enum class PageId : int32_t {};

// The sizes that a Program is bound for.
struct StepLimits {
  int maxRows = 0;       // tokens in one step
  int maxOutputs = 0;    // of those, the tokens whose logits are wanted
  int maxSequences = 0;  // in one step
  int context = 0;       // tokens in one sequence
  int pageSize = 0;      // a power of two from 4 to 256
  int pages = 0;
  KvType kv = KvType::kF16;

  int rowsOf(Rows kind) const { return kind == Rows::kTokens ? maxRows : maxOutputs; }
};

// What one step computes: runs of consecutive tokens from several sequences. Prefill, decode and a mix of both differ
// in nothing else. The arrays keep their addresses, and nothing allocates after construction.
class StepInputs {
 public:
  struct Sequence {
    int firstRow = 0;
    int rowCount = 0;
  };

  explicit StepInputs(const StepLimits& limits);

  void clear();

  // Adds a sequence's next tokens, and asks for the logits of the last `outputs` of them. `pages` is the sequence's
  // page table from position 0, and must reach its last token. A page need not be cleared before its first use.
  void add(std::span<const int32_t> tokens, int firstPosition, std::span<const PageId> pages, int outputs);

  int rows() const { return static_cast<int>(tokens_.size()); }
  int rowsOf(Rows kind) const { return kind == Rows::kTokens ? rows() : static_cast<int>(outputRows_.size()); }
  std::span<const int32_t> tokens() const { return tokens_; }
  std::span<const int32_t> positions() const { return positions_; }
  std::span<const int32_t> outputRows() const { return outputRows_; }
  std::span<const Sequence> sequences() const { return sequences_; }
  // The page table of the sequence that a row belongs to.
  const PageId* pagesOfRow(int row) const { return pages_.data() + pageTableStarts_[row]; }

 private:
  StepLimits limits_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> outputRows_;
  std::vector<int32_t> pageTableStarts_;
  std::vector<Sequence> sequences_;
  std::vector<PageId> pages_;
};

}  // namespace reprise
