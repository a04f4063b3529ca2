#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "program/program.h"

namespace reprise {

// Where the threads of all ranks wait for each other. Nothing here allocates.
class Rendezvous {
 public:
  explicit Rendezvous(int ranks) : ranks_(ranks) {}

  // Returns once all have called it, with whether all said yes.
  bool meet(bool yes = true);
  // For when one will never come: from now on, `meet` returns false at once.
  void abandon();

 private:
  const int ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<uint64_t> round_ = 0;
  int arrived_ = 0;
  bool allSoFar_ = true;
  bool outcome_ = false;  // of the last round
  bool abandoned_ = false;
};

// One of the ranks that share a Program.
class Rank : public RankLink {
 public:
  Rank(std::shared_ptr<Rendezvous> rendezvous, int index) : rendezvous_(std::move(rendezvous)), index_(index) {}

  int index() const { return index_; }
  // Every rank calls it at the same point.
  bool allAgree(bool yes) { return rendezvous_->meet(yes); }
  // After another rank's failure, and from any thread: this one waits for nobody any more, and its sums are void.
  virtual void abandon() { rendezvous_->abandon(); }

 private:
  std::shared_ptr<Rendezvous> rendezvous_;
  int index_;
};
using Ranks = std::vector<std::shared_ptr<Rank>>;

// For back ends that compute in the host's memory.
Ranks joinInMemory(int count);

// Null for a Program that is whole.
Rank* rankOf(const Program& program);

}  // namespace reprise
