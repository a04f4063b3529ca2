#include "cli/interrupt.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>

namespace reprise::cli {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int kSignalExitBase = 128;

std::atomic<int> deferrals = 0;
std::atomic<int> pendingSignal = 0;
std::atomic<Clock::time_point> pendingSince;

void onSignal(int number) {
  const bool pending = pendingSignal != 0;
  // Wrappers such as timeout(1) send one request to stop twice, which must not count as insisting.
  const bool insisting = pending && Clock::now() - pendingSince.load() >= std::chrono::seconds(1);
  if (deferrals == 0 || insisting) _exit(kSignalExitBase + number);
  if (!pending) pendingSince = Clock::now();
  if (pendingSignal != SIGTERM) pendingSignal = number;
}

}  // namespace

void installSignalHandlers() {
  // Without SA_RESTART, so that a wait for the user's next line returns.
  struct sigaction action = {};
  action.sa_handler = onSignal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  action.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &action, nullptr);
  sigaction(SIGXFSZ, &action, nullptr);
}

DeferInterrupts::DeferInterrupts() { ++deferrals; }
DeferInterrupts::~DeferInterrupts() { --deferrals; }

bool interrupted() { return pendingSignal != 0; }

void throwIfInterrupted() {
  if (interrupted()) throw Interrupted{};
}

bool dismissInterrupt() {
  int expected = SIGINT;
  if (pendingSignal.compare_exchange_strong(expected, 0)) return true;
  if (expected != 0) throw Interrupted{};
  return false;
}

int interruptExitCode() { return kSignalExitBase + (pendingSignal == SIGTERM ? SIGTERM : SIGINT); }

}  // namespace reprise::cli
