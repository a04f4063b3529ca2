#pragma once

#include "base/stopwatch.h"

namespace reprise {

// Holds some of the process's cores while it lives, so that models on different threads take turns rather than fight
// for them. Turns are given in the order asked, and run side by side as far as the cores go. Nothing here allocates.
//
// Take one around computing only: whoever waits for another thread during a turn, or takes a second, may wait forever.
class CoreTurn {
 public:
  // Sleeps until there is a core for each of the threads, or all cores are free.
  explicit CoreTurn(int threads);
  ~CoreTurn();
  CoreTurn(const CoreTurn&) = delete;
  CoreTurn& operator=(const CoreTurn&) = delete;

  // Whether another has long been kept waiting, so that work which can pause should queue again.
  bool overdue() const;

  // The first call reads files and allocates, so a thread pool makes it when it starts.
  static int allCores();
  static int freeCores();
  static int waiting();

 private:
  int cores_;
  Stopwatch held_;
};

}  // namespace reprise
