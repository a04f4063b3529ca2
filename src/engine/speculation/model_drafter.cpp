#include <algorithm>
#include <limits>
#include <utility>

#include "engine/executable_storage.h"
#include "engine/speculation/drafters.h"
#include "engine/speculation/guess_picker.h"

namespace reprise {
namespace {

// The last guess of a draft is never run, so a draft that held leaves two tokens to compute.
constexpr int kMostPending = 2;

struct ModelState : DraftState {
  explicit ModelState(CacheRequest own) : request(std::move(own)) {}

  void pause() override {
    if (lease) std::exchange(lease, std::nullopt)->interrupt();
  }
  int pending() const { return request.length() - lease->computed(); }
  bool caughtUp() const { return lease->computed() >= request.promptLength() && pending() <= kMostPending; }

  CacheRequest request;
  std::optional<CacheLease> lease;
  std::optional<int> guessesRun;  // set while a run is prepared
};

ModelState& stateOf(Sequence& sequence) { return static_cast<ModelState&>(*sequence.draft().state); }

class ModelDrafter : public Drafter {
 public:
  ModelDrafter(BoundDraft model, const StatePlan& plan, const BlockReuseConfig& reuse, DiskStore* disk)
      : executable_(std::move(model.executable)),
        digest_(toHex(model.digest)),
        vocabulary_(model.program.vocabularySize()),
        layout_(cacheLayoutOf(model.program, plan)),
        storage_(*executable_),
        cache_(layout_, reuse, storage_, disk),
        inputs_(model.program, plan.limits),
        picker_(vocabulary_, model.targetVocabulary, {}),
        pageTables_(layout_.groupCount()) {
    running_.reserve(plan.limits.maxSequences);
  }

  std::unique_ptr<DraftState> makeState(const CacheRequest& request) const override {
    if (request.promptLength() >= layout_.context) return nullptr;
    CacheRequestOptions options = request.options();
    options.root = rootHash(digest_, toHex(options.root));
    options.reuseLimit = std::numeric_limits<int>::max();
    options.warmUp = true;
    std::vector<int32_t> prompt(request.promptLength());
    std::ranges::transform(request.tokens(), prompt.begin(), [&](int32_t token) { return known(token); });
    return std::make_unique<ModelState>(
        CacheRequest(std::move(options), prompt, std::min(request.maxLength(), layout_.context), layout_.pageSize));
  }

  // Starts only after the first token, which it so never delays, and runs one chunk a step.
  void catchUp(std::span<Sequence* const> sequences) override {
    clear();
    for (size_t i = 0; i < sequences.size(); ++i) {
      ModelState& state = stateOf(*sequences[i]);
      if (!follow(state, *sequences[i]) || state.caughtUp()) continue;
      const int count = std::min(state.pending() - 1, layout_.maxRun - inputs_.rows());
      if (count > 0 && addRun(state, count, /*outputs=*/0)) running_.push_back(i);
    }
    if (running_.empty()) return;
    executable_->step(inputs_);
    for (const size_t i : running_) stateOf(*sequences[i]).lease->advance();
  }

  void guess(std::span<Sequence* const> sequences, std::span<std::optional<Guess>> guesses) override {
    clear();
    for (size_t i = 0; i < sequences.size(); ++i) {
      ModelState& state = stateOf(*sequences[i]);
      const std::span<const int32_t> earlier = sequences[i]->guesses();
      const bool added = earlier.empty() ? state.lease && state.caughtUp() && addRun(state, state.pending(), 1)
                                         : addGuess(state, earlier);
      if (!added) continue;
      state.guessesRun = static_cast<int>(earlier.size());
      running_.push_back(i);
    }
    if (running_.empty()) return;
    const Logits logits = executable_->step(inputs_);
    for (int output = 0; const size_t i : running_) {
      guesses[i] = picker_.pick(logits[output++], *sequences[i], sequences[i]->guesses());
    }
  }

  void observe(std::span<const Grant> batch, const Executable& /*target*/, bool /*guessesNext*/) override {
    for (const auto [sequence, count] : batch) {
      if (!sequence->draft().state) continue;
      ModelState& state = stateOf(*sequence);
      if (!state.guessesRun) continue;
      append(state, *sequence);
      state.lease->advance(std::min(*std::exchange(state.guessesRun, std::nullopt), sequence->keptGuesses()));
    }
  }

 private:
  // Vocabularies may differ in their padding.
  int32_t known(int32_t token) const { return token < vocabulary_ ? token : 0; }

  void clear() {
    inputs_.clear();
    running_.clear();
  }

  void append(ModelState& state, const Sequence& sequence) const {
    const int length = std::min(sequence.request().length(), state.request.maxLength());
    while (state.request.length() < length) {
      state.request.append(known(sequence.request().tokens()[state.request.length()]));
    }
  }

  // False where the state has no lease for the sequence's tokens: they have left the context, or must wait for room.
  bool follow(ModelState& state, const Sequence& sequence) {
    append(state, sequence);
    if (state.request.length() == state.request.maxLength()) {
      state.pause();
    } else if (!state.lease) {
      state.lease = cache_.acquire(state.request, /*sparePages=*/1);
    }
    return state.lease.has_value();
  }

  void add(const CacheLease& lease, std::span<const int32_t> tokens, int position, int outputs) {
    for (int group = 0; group < layout_.groupCount(); ++group) pageTables_[group] = lease.pages(group);
    inputs_.add(tokens, position, {pageTables_, SlotId{lease.slot()}}, outputs);
  }

  bool addRun(ModelState& state, int count, int outputs) {
    CacheLease& lease = *state.lease;
    if (!lease.prepare(count)) {
      state.pause();
      return false;
    }
    add(lease, state.request.tokens().subspan(lease.computed(), count), lease.computed(), outputs);
    for (const SnapshotOrder& order : lease.snapshots()) inputs_.snapshot(order.length, SlotId{order.slot});
    return true;
  }

  bool addGuess(ModelState& state, std::span<const int32_t> guesses) {
    CacheLease& lease = *state.lease;
    const int count = static_cast<int>(guesses.size());
    if (lease.guess(count) < count) return false;
    // The row before ran in a step of its own, which did not know that a guess would follow.
    if (layout_.recurrent()) storage_.copy(layout_.slotPool(), lease.slot(), lease.snapshots().back().slot);
    const int32_t token = known(guesses.back());
    add(lease, {&token, 1}, state.request.length() + count - 1, /*outputs=*/1);
    return true;
  }

  const std::unique_ptr<Executable> executable_;
  const std::string digest_;
  const int vocabulary_;
  const CacheLayout layout_;
  ExecutableStorage storage_;
  ContextCacheManager cache_;
  StepInputs inputs_;
  GuessPicker picker_;
  std::vector<std::span<const PageId>> pageTables_;
  std::vector<size_t> running_;  // the places, among the sequences of a call, of those in its step
};

}  // namespace

std::unique_ptr<Drafter> makeModelDrafter(BoundDraft model, const StatePlan& plan, const BlockReuseConfig& reuse,
                                          DiskStore* disk) {
  return std::make_unique<ModelDrafter>(std::move(model), plan, reuse, disk);
}

}  // namespace reprise
