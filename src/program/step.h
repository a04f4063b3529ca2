#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

namespace reprise {

enum class KvType { kF32, kF16, kQ8 };
// 8-bit state has one scale for this many channels of a head.
inline constexpr int kKvBlock = 32;

// A value has a row for each token of the step, or only for each token whose logits are wanted.
enum class Rows { kTokens, kOutputs };

// One page holds the attention state of `pageSize` tokens, for every layer of one page group.
enum class PageId : int32_t {};
inline constexpr PageId kNoPage{-1};

// One slot holds a sequence's recurrent state at one position, for every layer.
enum class SlotId : int32_t {};
inline constexpr SlotId kNoSlot{-1};

// One of a Program's LoRA adapters.
enum class AdapterId : int32_t {};
inline constexpr AdapterId kNoAdapter{-1};

// A value that the caller gives a step, and one that it reads back. Each kind counts from 0, as the Builder made them.
enum class InputId : int32_t {};
enum class ExposedId : int32_t {};

struct Program;

// The tokens that a token attends to.
struct Reach {
  int window = 0;  // this many, itself included; 0 for all
  int sinks = 0;   // and the sequence's first, once the window has left them

  int firstInWindow(int position) const { return window > 0 && position >= window ? position + 1 - window : 0; }
  int sinksOutsideWindow(int position) const { return std::min(sinks, firstInWindow(position)); }
  auto operator<=>(const Reach&) const = default;
};

// The sizes that a Program is bound for.
struct StepLimits {
  int maxRows = 0;         // tokens in one step
  int maxOutputs = 0;      // of those, the tokens whose logits are wanted
  int maxSequences = 0;    // in one step
  int context = 0;         // tokens in one sequence
  int pageSize = 0;        // a power of two from 4 to 256
  std::vector<int> pages;  // in each of the Program's page groups
  KvType kv = KvType::kF16;
  int slots = 0;

  int rowsOf(Rows kind) const { return kind == Rows::kTokens ? maxRows : maxOutputs; }
};

// Where a sequence keeps its state. Neither pages nor slots need be cleared before their first use.
struct SequenceState {
  // A table for each page group, from position 0 to the last token. Pages that no token of the step sees may be
  // kNoPage.
  std::span<const std::span<const PageId>> pageTables;
  SlotId slot = kNoSlot;  // advanced in place
  AdapterId adapter = kNoAdapter;
};

// What one step computes: runs of consecutive tokens from several sequences. Prefill, decode and a mix of both differ
// in nothing else. The arrays keep their addresses, and nothing allocates after construction.
class StepInputs {
 public:
  struct Sequence {
    int firstRow = 0;
    int rowCount = 0;
    SlotId slot = kNoSlot;
  };

  StepInputs(const Program& program, const StepLimits& limits);

  void clear();

  // Adds a sequence's next tokens, and asks for the logits of the last `outputs` of them.
  void add(std::span<const int32_t> tokens, int firstPosition, const SequenceState& state, int outputs);

  // Has the step also copy into `slot` the recurrent state that the sequence added last has at `length` tokens, which
  // must end within its run. So a snapshot costs no extra pass over the weights. One snapshot for each length.
  void snapshot(int length, SlotId slot);

  // What a row that has been added brings to one of the Program's inputs. It starts as zeros.
  std::span<float> input(InputId id, int row);
  std::span<const float> input(InputId id, int row) const;

  int rows() const { return static_cast<int>(tokens_.size()); }
  int rowsOf(Rows kind) const { return kind == Rows::kTokens ? rows() : static_cast<int>(outputRows_.size()); }
  std::span<const int32_t> tokens() const { return tokens_; }
  std::span<const int32_t> positions() const { return positions_; }
  std::span<const int32_t> outputRows() const { return outputRows_; }
  std::span<const Sequence> sequences() const { return sequences_; }
  // A page table of the sequence that a row belongs to.
  const PageId* pagesOfRow(int row, int group) const { return pages_[group].data() + pageTableStarts_[row]; }
  AdapterId adapterOfRow(int row) const { return adapters_[row]; }
  // Where the recurrent state after a row is to be copied, or kNoSlot.
  SlotId snapshotAfter(int row) const { return snapshots_[row]; }

 private:
  struct Input {
    size_t width;
    std::vector<float> rows;
  };

  bool holdsSlot(SlotId slot) const;
  bool holdsPages(size_t group, std::span<const PageId> table, int firstPosition, int end) const;

  StepLimits limits_;
  std::vector<Reach> groups_;
  bool recurrent_;
  AdapterId endOfAdapters_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> outputRows_;
  std::vector<int32_t> pageTableStarts_;
  std::vector<SlotId> snapshots_;
  std::vector<AdapterId> adapters_;
  std::vector<Sequence> sequences_;
  std::vector<std::vector<PageId>> pages_;
  std::vector<Input> inputs_;
};

}  // namespace reprise
