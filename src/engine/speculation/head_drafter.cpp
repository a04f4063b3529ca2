#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/speculation/drafters.h"
#include "engine/speculation/guess_picker.h"

namespace reprise {
namespace {

// The target and the head each expose one hidden row, and the head takes one.
constexpr ExposedId kHidden{0};
constexpr InputId kHiddenInput{0};

struct HeadState : DraftState {
  explicit HeadState(int width) : hidden(width) {}

  std::optional<Guess> first;  // made while observing the step before
  int firstPosition = 0;
  std::vector<float> hidden;  // the head's own, from which its latest guess came
};

HeadState& headStateOf(Sequence& sequence) { return static_cast<HeadState&>(*sequence.draft().state); }

// The head's slot i is made from token i + 1 and hidden row i. After each step of the target, every slot whose token is
// now known is written from the target's rows, so a draft's own rows are overwritten before the cache can keep them.
class HeadDrafter : public Drafter {
 public:
  HeadDrafter(BoundDraft head, const StatePlan& plan)
      : executable_(std::move(head.executable)),
        layout_(draftLayoutOf(head.program, plan)),
        width_(head.program.inputWidths.front()),
        inputs_(head.program, plan.limits),
        picker_(head.program.vocabularySize(), head.targetVocabulary, std::move(head.targetTokens)) {
    layout_.digest = head.digest;
    guessing_.reserve(plan.limits.maxSequences);
  }

  std::optional<Head> head() const override { return Head{executable_.get(), layout_}; }

  std::unique_ptr<DraftState> makeState(const CacheRequest& /*request*/) const override {
    return std::make_unique<HeadState>(width_);
  }

  void guess(std::span<Sequence* const> sequences, std::span<std::optional<Guess>> guesses) override {
    if (sequences.front()->guesses().empty()) {
      for (size_t i = 0; i < sequences.size(); ++i) {
        const HeadState& state = headStateOf(*sequences[i]);
        if (state.firstPosition == sequences[i]->request().length()) guesses[i] = state.first;
      }
      return;
    }
    inputs_.clear();
    for (Sequence* sequence : sequences) {
      const std::span<const int32_t> earlier = sequence->guesses();
      add(sequence->lease(), earlier.last(1), sequence->computed() + static_cast<int>(earlier.size()) - 1, 1);
      std::ranges::copy(headStateOf(*sequence).hidden, inputs_.input(kHiddenInput, inputs_.rows() - 1).begin());
    }
    const Logits logits = executable_->step(inputs_);
    for (int i = 0; i < std::ssize(sequences); ++i)
      guesses[i] = read(*sequences[i], logits, i, sequences[i]->guesses());
  }

  void observe(std::span<const Grant> batch, const Executable& target, bool guessesNext) override {
    inputs_.clear();
    guessing_.clear();
    const ValueRows rows = target.exposed(kHidden);
    int firstRow = 0;
    for (const auto [sequence, count] : batch) {
      if (sequence->running() && sequence->request().options().drafts) {
        const auto hiddenAt = [&, shift = firstRow - sequence->computed()](int position) {
          return rows[position + shift];
        };
        const int end = sequence->computed() + count + sequence->keptGuesses();
        addSlots(*sequence, end, hiddenAt, guessesNext);
        keepLastRows(sequence->lease(), end, hiddenAt);
      }
      firstRow += count + static_cast<int>(sequence->guesses().size());
    }
    if (inputs_.rows() == 0) return;
    const Logits logits = executable_->step(inputs_);
    for (int output = 0; Sequence * sequence : guessing_) {
      HeadState& state = headStateOf(*sequence);
      state.first = read(*sequence, logits, output++, {});
      state.firstPosition = sequence->request().length();
    }
  }

 private:
  void add(const CacheLease& lease, std::span<const int32_t> tokens, int position, int outputs) {
    const std::span<const PageId> pages = lease.draftPages();
    inputs_.add(tokens, position, {.pageTables = {&pages, 1}}, outputs);
  }

  // The target has computed the tokens before `end`.
  void addSlots(Sequence& sequence, int end, const auto& hiddenAt, bool guessesNext) {
    CacheLease& lease = sequence.lease();
    const int length = sequence.request().length();
    const int from = lease.drafted();
    const int to = std::min(end, length - 1);
    if (to <= from) return;
    const bool guesses = guessesNext && to == length - 1 && sequence.answering() && sequence.draft().state;
    if (guesses) guessing_.push_back(&sequence);
    add(lease, sequence.request().tokens().subspan(from + 1, to - from), from, guesses ? 1 : 0);
    for (int position = from; position < to; ++position) {
      const std::span<float> input = inputs_.input(kHiddenInput, inputs_.rows() - (to - position));
      // A checkpoint cannot know the token after it, so it brings the row for its last slot.
      const std::span<const std::byte> row =
          position < lease.computed() ? lease.hiddenRow(lease.slot()) : std::as_bytes(hiddenAt(position));
      std::memcpy(input.data(), row.data(), input.size_bytes());
    }
    // If the step fails, the lease is dropped and publishes nothing.
    lease.setDrafted(to);
  }

  // Gives each recurrent slot that may become a checkpoint the hidden row of its last token.
  static void keepLastRows(CacheLease& lease, int end, const auto& hiddenAt) {
    if (lease.slot() < 0) return;
    const auto keep = [&](int slot, int length) {
      std::ranges::copy(std::as_bytes(hiddenAt(length - 1)), lease.hiddenRow(slot).begin());
    };
    keep(lease.slot(), end);
    for (const SnapshotOrder& order : lease.snapshots()) keep(order.slot, order.length);
  }

  std::optional<Guess> read(Sequence& sequence, const Logits& logits, int output, std::span<const int32_t> earlier) {
    std::ranges::copy(executable_->exposed(kHidden)[output], headStateOf(sequence).hidden.begin());
    return picker_.pick(logits[output], sequence, earlier);
  }

  const std::unique_ptr<Executable> executable_;
  CacheLayout::Draft layout_;
  const int width_;
  StepInputs inputs_;
  GuessPicker picker_;
  std::vector<Sequence*> guessing_;  // those with an output in the step that observes
};

}  // namespace

std::unique_ptr<Drafter> makeHeadDrafter(BoundDraft head, const StatePlan& plan) {
  return std::make_unique<HeadDrafter>(std::move(head), plan);
}

}  // namespace reprise
