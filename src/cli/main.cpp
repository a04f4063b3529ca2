#include <new>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"

int main(int argc, char** argv) {
  using namespace reprise::cli;
  constexpr int kFailure = 1;
  constexpr int kWrongUsage = 2;

  installSignalHandlers();
  try {
    runCommandLine(argc, argv);
    throwIfInterrupted();
    return 0;
  } catch (const Interrupted&) {
    return interruptExitCode();
  } catch (const OutputClosed&) {
    return kFailure;
  } catch (const UsageError& error) {
    printError(error.what());
    return kWrongUsage;
  } catch (const std::bad_alloc&) {
    printError("out of memory. Close other programs, or lower --context or --weights.");
    return kFailure;
  } catch (const std::exception& error) {
    printError(error.what());
    return kFailure;
  }
}
