#include "engine/speculation/drafters.h"
#include "engine/speculation/ngram_index.h"

namespace reprise {
namespace {

struct NgramState : DraftState {
  explicit NgramState(const CacheRequest& request) : index(request.promptLength(), request.maxLength()) {}

  NgramIndex index;
  NgramIndex::Match match;  // of the current draft
};

// 0.2 after two tokens, 0.5 after five, and 0.9 after fifteen.
float confidenceAfter(int matched) {
  const auto square = static_cast<float>(matched * (matched + 1));
  return square / (square + 28);
}

class NgramDrafter : public Drafter {
 public:
  std::unique_ptr<DraftState> makeState(const CacheRequest& request) const override {
    return std::make_unique<NgramState>(request);
  }

  void guess(std::span<Sequence* const> sequences, std::span<std::optional<Guess>> guesses) override {
    for (size_t i = 0; i < sequences.size(); ++i) guesses[i] = guessFor(*sequences[i]);
  }

 private:
  static std::optional<Guess> guessFor(Sequence& sequence) {
    auto& state = static_cast<NgramState&>(*sequence.draft().state);
    const std::span<const int32_t> tokens = sequence.request().tokens();
    const std::span<const int32_t> earlier = sequence.guesses();
    if (earlier.empty()) state.match = state.index.find(tokens);
    if (state.match.length == 0) return std::nullopt;
    // A short period runs on into the draft itself.
    const size_t source = state.match.next + earlier.size();
    return Guess{source < tokens.size() ? tokens[source] : earlier[source - tokens.size()],
                 confidenceAfter(state.match.length + static_cast<int>(earlier.size()))};
  }
};

}  // namespace

std::unique_ptr<Drafter> makeNgramDrafter() { return std::make_unique<NgramDrafter>(); }

}  // namespace reprise
