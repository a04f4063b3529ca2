#include "program/ranks.h"

#include <algorithm>
#include <functional>
#include <thread>

namespace reprise {
namespace {

// Ranks do equal work, so the last is seldom far behind, and waking a sleeper would take longer than a sum.
constexpr int kYieldsBeforeSleep = 2000;

class RankInMemory : public Rank {
 public:
  using Terms = std::vector<const float*>;

  RankInMemory(std::shared_ptr<Rendezvous> rendezvous, int index, std::shared_ptr<Terms> terms)
      : Rank(std::move(rendezvous), index), terms_(std::move(terms)) {}

  void sum(const float* in, float* out, size_t floats, void* /*stream*/) override {
    Terms& terms = *terms_;
    terms[index()] = in;
    if (!allAgree(true)) return;
    std::copy_n(terms.front(), floats, out);
    for (size_t rank = 1; rank < terms.size(); ++rank) std::transform(out, out + floats, terms[rank], out, std::plus());
    // The others may still be reading `in`, whose room the next op can take.
    allAgree(true);
  }

 private:
  std::shared_ptr<Terms> terms_;
};

}  // namespace

bool Rendezvous::meet(bool yes) {
  std::unique_lock lock(mutex_);
  if (abandoned_) return false;
  allSoFar_ = allSoFar_ && yes;
  if (++arrived_ == ranks_) {
    arrived_ = 0;
    outcome_ = std::exchange(allSoFar_, true);
    ++round_;
    changed_.notify_all();
    return outcome_;
  }
  const uint64_t round = round_;
  lock.unlock();
  for (int i = 0; i < kYieldsBeforeSleep && round_ == round; ++i) std::this_thread::yield();
  lock.lock();
  changed_.wait(lock, [&] { return round_ != round || abandoned_; });
  return outcome_ && !abandoned_;
}

void Rendezvous::abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

Ranks joinInMemory(int count) {
  const auto rendezvous = std::make_shared<Rendezvous>(count);
  const auto terms = std::make_shared<RankInMemory::Terms>(count);
  Ranks ranks;
  for (int index = 0; index < count; ++index) ranks.push_back(std::make_shared<RankInMemory>(rendezvous, index, terms));
  return ranks;
}

Rank* rankOf(const Program& program) {
  for (const Op& op : program.ops) {
    if (const auto* sum = std::get_if<AllReduceOp>(&op)) return dynamic_cast<Rank*>(sum->link.get());
  }
  return nullptr;
}

}  // namespace reprise
