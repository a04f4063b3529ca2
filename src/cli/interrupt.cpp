#include "cli/interrupt.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <tuple>

namespace reprise::cli {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int kSignalExitBase = 128;

std::atomic<int> deferrals = 0;
std::atomic<int> pendingSignal = 0;
std::atomic<Clock::time_point> pendingSince;
// The handler writes to this pipe, which wakes waitForInput whichever thread the signal reached.
std::array<int, 2> wakeUp = {-1, -1};

void onSignal(int number) {
  const bool pending = pendingSignal != 0;
  // Wrappers such as timeout(1) send one request to stop twice, which must not count as insisting.
  const bool insisting = pending && Clock::now() - pendingSince.load() >= std::chrono::seconds(1);
  if (deferrals == 0 || insisting) {
    // The shell's prompt would otherwise follow a progress bar on its line.
    if (isatty(STDERR_FILENO) != 0) std::ignore = write(STDERR_FILENO, "\n", 1);
    _exit(kSignalExitBase + number);
  }
  if (!pending) pendingSince = Clock::now();
  if (pendingSignal != SIGTERM) pendingSignal = number;
  const int interruptedErrno = errno;
  std::ignore = write(wakeUp[1], "", 1);
  errno = interruptedErrno;
}

}  // namespace

void installSignalHandlers() {
  // A closed standard stream would give its number to the next file or pipe that is opened.
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  std::ignore = pipe2(wakeUp.data(), O_CLOEXEC | O_NONBLOCK);
  struct sigaction action = {};
  action.sa_flags = SA_RESTART;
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

bool waitForInput(int descriptor) {
  while (!interrupted()) {
    std::array<pollfd, 2> watched = {{{descriptor, POLLIN, 0}, {wakeUp[0], POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    char ignored = 0;
    if (read(wakeUp[0], &ignored, 1) <= 0 && watched[0].revents != 0) return true;
  }
  return false;
}

// poll ignores a negative descriptor.
void waitForSignal() { waitForInput(-1); }

void dismissTermination() {
  int expected = SIGTERM;
  pendingSignal.compare_exchange_strong(expected, 0);
}

int interruptExitCode() { return kSignalExitBase + (pendingSignal == SIGTERM ? SIGTERM : SIGINT); }

}  // namespace reprise::cli
