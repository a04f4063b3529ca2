#pragma once

namespace reprise::cli {

// Unwinds a command that was told to stop. It is no std::exception, so that nothing takes it for a failure.
struct Interrupted {};

// From here on SIGINT and SIGTERM end the process at once, with 128 plus their number. A closed pipe or a file size
// limit makes a write fail instead of killing the process.
void installSignalHandlers();

// While one lives, a signal is only noted, for work that has something to save or clean up and polls for it. A second
// signal, a second or more after the first, still ends the process.
class DeferInterrupts {
 public:
  DeferInterrupts();
  ~DeferInterrupts();
  DeferInterrupts(const DeferInterrupts&) = delete;
  DeferInterrupts& operator=(const DeferInterrupts&) = delete;
};

bool interrupted();
void throwIfInterrupted();

// Says whether Ctrl-C was pressed, and forgets it. SIGTERM cannot be dismissed, and throws Interrupted.
bool dismissInterrupt();

// Waits until the descriptor can be read. False where a signal came first, even just before the call.
bool waitForInput(int descriptor);

// For a command that runs until it is told to stop. Call it while interrupts are deferred.
void waitForSignal();

// Forgets a SIGTERM that has been obeyed, so that the command ends as a success.
void dismissTermination();

int interruptExitCode();

}  // namespace reprise::cli
