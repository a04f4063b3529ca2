#include "device/parallel_backend.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/thread_pool.h"
#include "program/split.h"

namespace reprise {
namespace {

struct BoundPart {
  std::unique_ptr<Executable> executable;
  std::vector<uint64_t> blockBytes;  // in each pool
};

class ParallelExecutable : public Executable {
 public:
  ParallelExecutable(Ranks ranks, std::vector<BoundPart> parts, std::vector<size_t> origins)
      : ranks_(std::move(ranks)),
        parts_(std::move(parts)),
        origins_(std::move(origins)),
        opSeconds_(origins_.size()),
        threads_(static_cast<int>(ranks_.size())) {}

  Logits step(const StepInputs& inputs, std::span<double> opSeconds) override {
    Logits logits;
    // Asked once for all ranks, which could each get another answer.
    if (inputs.abandoned()) return logits;
    onEveryRank([&](int rank, Executable& part) {
      if (rank == 0) {
        logits = part.step(inputs, opSeconds.empty() ? opSeconds : opSeconds_);
      } else if (opSeconds.empty()) {
        part.step(inputs);
      } else {
        // A timed step replays no graph, and all ranks must do alike.
        std::vector<double> unused(opSeconds_.size());
        part.step(inputs, unused);
      }
    });
    for (size_t op = 0; op < origins_.size() && !opSeconds.empty(); ++op) {
      opSeconds[origins_[op]] += std::exchange(opSeconds_[op], 0);
    }
    return logits;
  }

  ValueRows exposed(ExposedId id) const override { return first().exposed(id); }
  TokenPicker* picker() override { return first().picker(); }

  bool captureGraphs() override {
    std::atomic<bool> all = true;
    onEveryRank([&](int /*rank*/, Executable& part) {
      if (!part.captureGraphs()) all = false;
    });
    return all;
  }

  void copyState(int pool, int32_t from, int32_t to) override {
    for (const BoundPart& part : parts_) part.executable->copyState(pool, from, to);
  }

  void readState(int pool, int32_t block, std::span<std::byte> bytes) override {
    for (const BoundPart& part : parts_) {
      part.executable->readState(pool, block, bytes.first(part.blockBytes[pool]));
      bytes = bytes.subspan(part.blockBytes[pool]);
    }
    std::ranges::fill(bytes, std::byte{});
  }

  void writeState(int pool, int32_t block, std::span<const std::byte> bytes) override {
    for (const BoundPart& part : parts_) {
      part.executable->writeState(pool, block, bytes.first(part.blockBytes[pool]));
      bytes = bytes.subspan(part.blockBytes[pool]);
    }
  }

  void touchState(int pool, int32_t block) override {
    for (const BoundPart& part : parts_) part.executable->touchState(pool, block);
  }

 private:
  Executable& first() const { return *parts_.front().executable; }

  // A rank that fails leaves the others waiting for it. They are let go, and none can be used again.
  template <class Work>
  void onEveryRank(const Work& work) {
    if (!failure_) {
      threads_.run([&](int rank) {
        try {
          work(rank, *parts_[rank].executable);
        } catch (const std::exception&) {
          if (failed_.exchange(true)) return;
          failure_ = std::current_exception();
          for (const auto& other : ranks_) other->abandon();
        }
      });
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  Ranks ranks_;  // NCCL's must outlive the graphs that use them
  std::vector<BoundPart> parts_;
  std::vector<size_t> origins_;  // of the first rank's ops
  std::vector<double> opSeconds_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  ThreadPool threads_;
};

class ParallelBackend : public Backend {
 public:
  ParallelBackend(std::vector<std::unique_ptr<Backend>> backends, JoinRanks join)
      : backends_(std::move(backends)),
        join_(std::move(join)),
        count_(static_cast<int>(backends_.size())),
        ownMemories_(first().deviceMemory().has_value()) {}

  std::string description() const override { return fmt::format("{} ranks of {}", count_, first().description()); }

  std::string numerics() const override {
    std::string text = fmt::format("{} ranks", count_);
    for (const auto& backend : backends_) text += ", " + backend->numerics();
    return text;
  }

  std::optional<uint64_t> deviceMemory() const override {
    if (!ownMemories_) return std::nullopt;
    uint64_t least = UINT64_MAX;
    for (const auto& backend : backends_) least = std::min(least, backend->deviceMemory().value_or(0));
    return least * count_;
  }

  bool commitsPools() const override { return first().commitsPools(); }

  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    const ProgramSplit split(program, count_);
    if (!split.obstacle().empty()) return measureWhole(program, limits);
    MemoryNeed total;
    for (int rank = 0; rank < count_; ++rank) {
      const MemoryNeed need = backends_[rank]->measure(split.partOf(rank).program, limits);
      include(total.weights, need.weights);
      include(total.work, need.work + (ownMemories_ ? count_ * sizeof(float) * split.largestSum(limits) : 0));
      total.perBlock.resize(need.perBlock.size());
      for (size_t pool = 0; pool < need.perBlock.size(); ++pool) include(total.perBlock[pool], need.perBlock[pool]);
    }
    return total;
  }

  std::unique_ptr<Executable> bind(const Program& program, const StepLimits& limits,
                                   const LoadProgress& progress) const override {
    const ProgramSplit split(program, count_);
    if (!split.obstacle().empty()) return first().bind(program, limits, progress);
    Ranks ranks = join_(count_, split.largestSum(limits));
    std::vector<ProgramSplit::Part> parts;
    std::vector<MemoryNeed> needs;
    uint64_t total = 0;
    for (int rank = 0; rank < count_; ++rank) {
      parts.push_back(split.partOf(rank, ranks[rank]));
      total += needs.emplace_back(backends_[rank]->measure(parts.back().program, limits)).weights;
    }
    std::vector<BoundPart> bound;
    uint64_t before = 0;
    for (int rank = 0; rank < count_; ++rank) {
      const LoadProgress ofAll = [&](uint64_t done, uint64_t /*ofRank*/) {
        if (progress) progress(std::min(before + done, total), total);
      };
      bound.push_back({backends_[rank]->bind(parts[rank].program, limits, ofAll), needs[rank].perBlock});
      before += needs[rank].weights;
    }
    return std::make_unique<ParallelExecutable>(std::move(ranks), std::move(bound), std::move(parts.front().origins));
  }

 private:
  const Backend& first() const { return *backends_.front(); }

  // Devices cannot lend each other memory, so each counts as the fullest. Their sum then fits only if each one does.
  void include(uint64_t& total, uint64_t ofRank) const {
    total = ownMemories_ ? std::max(total, ofRank * count_) : total + ofRank;
  }

  MemoryNeed measureWhole(const Program& program, const StepLimits& limits) const {
    MemoryNeed need = first().measure(program, limits);
    include(need.weights, std::exchange(need.weights, 0));
    include(need.work, std::exchange(need.work, 0));
    return need;
  }

  std::vector<std::unique_ptr<Backend>> backends_;
  JoinRanks join_;
  int count_;
  bool ownMemories_;
};

}  // namespace

std::unique_ptr<Backend> makeParallelBackend(std::vector<std::unique_ptr<Backend>> backends, JoinRanks join) {
  return std::make_unique<ParallelBackend>(std::move(backends), std::move(join));
}

}  // namespace reprise
