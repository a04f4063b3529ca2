#include "engine/speculation/speculator.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"
#include "base/stopwatch.h"
#include "engine/current_error.h"

namespace reprise {
namespace {

// The share of the time that goes to asking a drafter which has stopped paying, in case the text has changed.
constexpr double kProbeShare = 0.01;

// Inside a handler: the drafter's state may be half written, so these sequences go on without it.
void stopDrafting(std::span<const Grant> batch) {
  logWarning("the drafter failed: {}", currentError().what());
  for (const Grant& grant : batch) grant.sequence->draft().state.reset();
}

}  // namespace

Speculator::Speculator(Drafter& drafter, const MemoryPlan& plan)
    : drafter_(drafter), limits_(plan.limits), sizes_(plan.guesses) {
  chains_.reserve(limits_.maxSequences);
  open_.reserve(limits_.maxSequences);
  guesses_.reserve(limits_.maxSequences);
}

void Speculator::gather(std::span<const Grant> batch, bool (Sequence::*takesPart)() const) {
  chains_.clear();
  open_.clear();
  for (const auto [sequence, count] : batch) {
    if (!sequence->draft().state || !(sequence->*takesPart)()) continue;
    chains_.push_back({.sequence = sequence, .start = sequence->request().length()});
    open_.push_back(sequence);
  }
}

void Speculator::propose(std::span<const Grant> batch) {
  times_ = {};
  int outputs = 0;
  for (const auto [sequence, count] : batch) {
    times_.rows += count;
    outputs += sequence->outputsFor(count);
  }
  onlyDecodes_ = std::ranges::all_of(batch, &Sequence::decoding, &Grant::sequence);
  const int room = std::min(limits_.maxRows - times_.rows, limits_.maxOutputs - outputs);
  gather(batch, &Sequence::decoding);
  if (!guessesNext_ || open_.empty() || room == 0) return;

  try {
    draft(room);
  } catch (const std::exception&) {
    stopDrafting(batch);
  }
}

void Speculator::draft(int room) {
  const Stopwatch catchingUp;
  drafter_.catchUp(open_);
  if (probing_) probeSeconds_ = catchingUp.seconds();
  const Stopwatch stopwatch;
  Outlook outlook = policy_.outlook(times_.rows);
  do {
    pass(outlook, room);
  } while (times_.passes < sizes_.most && room > 0 && worthAPass(outlook));
  // A head has made its first guess while it observed.
  times_.draftSeconds = observeSeconds_ + stopwatch.seconds();
  // A drafter that is still behind guesses nothing, in no time.
  if (std::ranges::count(chains_, 0, &Chain::length) == std::ssize(chains_)) times_.passes = 0;
}

void Speculator::pass(Outlook& outlook, int& room) {
  guesses_.assign(open_.size(), std::nullopt);
  drafter_.guess(open_, guesses_);
  ++times_.passes;
  outlook.addPass();
  open_.clear();
  auto next = guesses_.begin();
  for (Chain& chain : chains_) {
    if (!chain.open) continue;
    const std::optional<Guess> guess = *next++;
    chain.open = false;
    if (!guess) continue;
    chain.guesses[chain.length++] = *guess;
    chain.survival *= policy_.chance(chain.sequence->draft().acceptance, Acceptance::levelOf(guess->confidence));
    const bool pays = sizes_.fixed || chain.survival > outlook.bar();
    if (!pays || room == 0 || !chain.sequence->addGuess(guess->token)) continue;
    chain.open = true;
    open_.push_back(chain.sequence);
    outlook.addGuess(chain.survival);
    ++times_.guesses;
    --room;
  }
}

bool Speculator::worthAPass(const Outlook& outlook) const {
  if (open_.empty()) return false;
  if (sizes_.fixed || outlook.passesAreFree()) return true;
  double gain = 0;
  for (const Chain& chain : chains_) {
    if (chain.open) gain += policy_.promise(chain.sequence->draft().acceptance, chain.survival, outlook.bar());
  }
  return gain > outlook.rate() * outlook.passCost;
}

void Speculator::observe(std::span<const Grant> batch, const Executable& target, double stepSeconds) {
  for (const Chain& chain : chains_) score(chain);
  if (stepSeconds > 0) probeCredit_ -= std::exchange(probeSeconds_, 0) / stepSeconds;
  guessesNext_ = shouldGuessNext(batch);
  const Stopwatch stopwatch;
  try {
    drafter_.observe(batch, target, guessesNext_);
  } catch (const std::exception&) {
    stopDrafting(batch);
    // A head's pages would be published with the model's.
    for (const Grant& grant : batch) {
      if (grant.sequence->request().options().drafts) grant.sequence->abort(currentError());
    }
  }
  observeSeconds_ = stopwatch.seconds();
  times_.verifySeconds = stepSeconds;
  if (onlyDecodes_ && stepSeconds > 0) policy_.recordStep(times_);
}

void Speculator::score(const Chain& chain) {
  const std::span<const int32_t> picked = chain.sequence->request().tokens().subspan(chain.start);
  for (int i = 0; i < std::min<int>(chain.length, static_cast<int>(picked.size())); ++i) {
    const Guess& guess = chain.guesses[i];
    policy_.recordGuess(chain.sequence->draft().acceptance, Acceptance::levelOf(guess.confidence),
                        guess.token == picked[i]);
  }
}

bool Speculator::shouldGuessNext(std::span<const Grant> batch) {
  probing_ = false;
  gather(batch, &Sequence::answering);
  if (open_.empty()) return true;
  const Outlook outlook = policy_.outlook(static_cast<int>(batch.size()));
  if (worthAPass(outlook)) return true;
  probeCredit_ += kProbeShare;
  if (probeCredit_ < outlook.passCost) return false;
  probeCredit_ = 0;
  probing_ = true;
  return true;
}

}  // namespace reprise
