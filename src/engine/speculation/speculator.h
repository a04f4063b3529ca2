#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/memory_plan.h"
#include "engine/speculation/draft_policy.h"
#include "engine/speculation/drafter.h"

namespace reprise {

// Grows each step's drafts, a token at a time, for as long as that promises more tokens a second. The sequences verify
// them. Guesses take only the rows and blocks that the scheduler has left, so they never hold another request back.
class Speculator {
 public:
  Speculator(Drafter& drafter, const MemoryPlan& plan);

  // Before the target's step.
  void propose(std::span<const Grant> batch);
  // After it, once the tokens are picked and before the leases advance.
  void observe(std::span<const Grant> batch, const Executable& target, double stepSeconds);

 private:
  // The last guess may be one that was not worth a row. It is scored all the same, if the step reaches its place.
  struct Chain {
    Sequence* sequence = nullptr;
    int start = 0;  // the first guess's position
    int length = 0;
    double survival = 1;  // the chance that all its guesses hold
    bool open = true;
    std::array<Guess, kMaxDraftTokens> guesses{};
  };

  void gather(std::span<const Grant> batch, bool (Sequence::*takesPart)() const);
  void draft(int room);
  void pass(Outlook& outlook, int& room);
  bool worthAPass(const Outlook& outlook) const;
  void score(const Chain& chain);
  bool shouldGuessNext(std::span<const Grant> batch);

  Drafter& drafter_;
  const StepLimits limits_;
  const DraftSizes sizes_;
  DraftPolicy policy_;
  bool guessesNext_ = true;
  bool probing_ = false;     // the next guesses are not expected to pay
  double probeCredit_ = 0;   // in steps. Catching up for a probe runs it into debt
  double probeSeconds_ = 0;  // of that, not yet charged
  double observeSeconds_ = 0;

  // Of the current step.
  StepTimes times_;
  bool onlyDecodes_ = false;
  std::vector<Chain> chains_;
  std::vector<Sequence*> open_;  // of the chains that may still grow, in their order
  std::vector<std::optional<Guess>> guesses_;
};

}  // namespace reprise
