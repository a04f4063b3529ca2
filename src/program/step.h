#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace reprise {

enum class KvType { kF32, kF16, kQ8 };
constexpr int elementBytes(KvType type) { return type == KvType::kF32 ? 4 : type == KvType::kF16 ? 2 : 1; }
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

// A token's position for rope, on each axis: time, height and width.
inline constexpr int kRotaryAxes = 3;
using RotaryPosition = std::array<int32_t, kRotaryAxes>;

struct Program;

// The tokens that a token attends to.
struct Reach {
  int window = 0;  // this many, itself included; 0 for all
  int sinks = 0;   // and the sequence's first, once the window has left them
  int cross = 0;   // or else all this many tokens of another sequence, whose pages the caller has filled

  int lastSeen(int position) const { return cross > 0 ? cross - 1 : position; }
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
  int pageSize = 0;        // a power of two from 4 to 256; unused without pages
  std::vector<int> pages;  // in each of the Program's page groups
  KvType kv = KvType::kF16;
  int slots = 0;

  int rowsOf(Rows kind) const { return kind == Rows::kTokens ? maxRows : maxOutputs; }
  // The pools are the page groups, and then the slots.
  int blocksOf(size_t pool) const { return pool < pages.size() ? pages[pool] : slots; }
};

// Where a sequence keeps its state. Neither pages nor slots need be cleared before their first use.
struct SequenceState {
  // A table for each page group, from position 0 to the last token. Pages that no token of the step sees may be
  // kNoPage. For cross-attention, the table holds the other sequence.
  std::span<const std::span<const PageId>> pageTables;
  SlotId slot = kNoSlot;  // advanced in place
  AdapterId adapter = kNoAdapter;
  int rotaryShift = 0;  // from the tokens' positions to their rotary ones, on every axis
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

  // Adds all rows of one image or clip to an encoder's step, at positions from 0, and returns the first. Where the
  // Program merges rows, the last of each merged run is an output.
  int addRows(int count, const SequenceState& state = {});

  // These two are for a row that has been added. The features are Program::featureWidth floats, such as an image
  // token's embedding, and are borrowed until the step has run.
  void setRotaryPosition(int row, RotaryPosition position);
  void setFeatures(int row, std::span<const float> features);

  // Has the step also copy into `slot` the recurrent state that the sequence added last has at `length` tokens, which
  // must end within its run. So a snapshot costs no extra pass over the weights. One snapshot for each length.
  void snapshot(int length, SlotId slot);

  // An encoder's step can take seconds. A back end may ask this between ops, on the thread that steps, and stop once it
  // says true, which leaves the step's results and state undefined. It must not throw, and `clear` keeps it.
  void abandonWhen(std::function<bool()> condition) { abandon_ = std::move(condition); }
  bool abandoned() const { return abandon_ && abandon_(); }

  // What a row that has been added brings to one of the Program's inputs. It starts as zeros.
  std::span<float> input(InputId id, int row);
  std::span<const float> input(InputId id, int row) const;

  int rows() const { return static_cast<int>(tokens_.size()); }
  int rowsOf(Rows kind) const { return kind == Rows::kTokens ? rows() : static_cast<int>(outputRows_.size()); }
  std::span<const int32_t> tokens() const { return tokens_; }
  std::span<const int32_t> positions() const { return positions_; }
  std::span<const RotaryPosition> rotaryPositions() const { return rotaryPositions_; }
  // Null for a row that has none.
  const float* featuresOfRow(int row) const { return features_[row]; }
  std::span<const int32_t> outputRows() const { return outputRows_; }
  std::span<const Sequence> sequences() const { return sequences_; }
  const Sequence& sequenceOfRow(int row) const { return sequences_[sequenceOfRow_[row]]; }
  // A page table of the sequence that a row belongs to.
  const PageId* pagesOfRow(int row, int group) const {
    return tables_[group].pages.data() + tables_[group].starts[sequenceOfRow_[row]];
  }
  AdapterId adapterOfRow(int row) const { return adapters_[row]; }
  // Where the recurrent state after a row is to be copied, or kNoSlot.
  SlotId snapshotAfter(int row) const { return snapshots_[row]; }

 private:
  struct Input {
    size_t width;
    std::vector<float> rows;
  };

  struct PageTables {
    std::vector<PageId> pages;
    std::vector<int32_t> starts;  // of each sequence's
  };

  void addSequence(int count, int firstPosition, const SequenceState& state, int outputs);
  int tableSize(size_t group, int end) const;
  bool holdsSlot(SlotId slot) const;
  bool holdsPages(size_t group, std::span<const PageId> table, int firstPosition, int end) const;

  StepLimits limits_;
  std::vector<Reach> groups_;
  bool recurrent_;
  AdapterId endOfAdapters_;
  int featureWidth_;
  int mergedRows_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> outputRows_;
  std::vector<RotaryPosition> rotaryPositions_;
  std::vector<const float*> features_;
  std::vector<int32_t> sequenceOfRow_;
  std::vector<SlotId> snapshots_;
  std::vector<AdapterId> adapters_;
  std::vector<Sequence> sequences_;
  std::vector<PageTables> tables_;
  std::vector<Input> inputs_;
  std::function<bool()> abandon_;
};

}  // namespace reprise
