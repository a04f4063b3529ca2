#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "backends/cpu/linear.h"
#include "base/core_turn.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "program/ranks.h"

namespace reprise {
namespace cpu {
namespace {

// Raise it with any change to a kernel's bits or to the layout of state: stored state is keyed by it.
constexpr int kNumericsVersion = 4;
constexpr int kMaxThreads = 1024;
// A thread's stack, and what the allocator keeps for it.
constexpr size_t kThreadBytes = size_t{256} << 10;

template <class Kind>
concept RowOp = requires(const Worker& worker, const Kind& op) {
  runOnRow(worker, op, 0);
};

// A barrier ends each phase. Row ops that follow one another share a phase.
std::vector<int> phasesOf(const Program& program) {
  std::vector<int> phases;
  bool joinable = false;
  for (const Op& op : program.ops) {
    const bool byRow = std::visit([]<class Kind>(const Kind& /*op*/) { return RowOp<Kind>; }, op);
    phases.push_back(phases.empty() ? 0 : phases.back() + (joinable && byRow ? 0 : 1));
    joinable = byRow;
  }
  return phases;
}

// The arena, and the scratch after it.
size_t workBytes(const Program& program, const StepLimits& limits, int threads, const ArenaPlan& plan) {
  return plan.floats * sizeof(float) + Scratch(program, limits, threads, nullptr).bytes;
}

class CpuExecutable : public HostExecutable {
 public:
  CpuExecutable(const Program& program, const StepLimits& limits, const Kernels& kernels, const CpuOptions& options,
                const LoadProgress& progress)
      : HostExecutable({limits, States::layoutOf(program, limits).blockBytes}),
        program_(program),
        limits_(limits),
        kernels_(kernels),
        pool_(options.threads),
        unevenCores_(options.unevenCores.value_or(false)),
        weights_(program_, pool_, options.weightCache, progress),
        adapters_(program_),
        states_(program_, limits, pools()),
        phases_(phasesOf(program_)),
        plan_(planArena(program_, limits, phases_)),
        work_(workBytes(program_, limits, pool_.size(), plan_), Buffer::Pages::kHuge),
        scratch_(program_, limits, pool_.size(), work_.data() + plan_.floats * sizeof(float)),
        whole_(rankOf(program_) == nullptr) {
    linears_.resize(program_.ops.size());
    for (size_t index = 0; index < program_.ops.size(); ++index) {
      rows_.push_back(program_.rowsOf(program_.ops[index]));
      if (const auto* op = std::get_if<LinearOp>(&program_.ops[index])) {
        linears_[index].emplace(*op, weights_, adapters_.ofOp(index), arena());
      }
    }
  }

  Logits step(const StepInputs& inputs, std::span<double> opSeconds) override {
    for (size_t next = 0; inputs.rows() > 0 && next < program_.ops.size(); next = pauseAt_) {
      if (whole_ && inputs.abandoned()) break;
      std::optional<CoreTurn> turn;
      if (whole_) turn.emplace(pool_.size());
      pauseAt_ = program_.ops.size();
      pool_.run([&](int thread) {
        runOps({program_, limits_, kernels_, weights_, states_, arena(), scratch_, inputs, pool_, thread, unevenCores_},
               next, turn, opSeconds);
      });
    }
    if (program_.logits == kNoValue) return {};
    const ValueRows logits = rowsOf(program_.logits);
    return {logits.data, logits.width, logits.stride};
  }

  ValueRows exposed(ExposedId id) const override { return rowsOf(program_[id].value); }

 private:
  Arena arena() const { return {plan_, work_.as<float>()}; }
  ValueRows rowsOf(ValueId id) const { return {arena()[id].data, program_[id].width, plan_[id].stride}; }

  // From op `first` to the end, or to a pause: a long step lets others have the cores between its phases.
  void runOps(const Worker& worker, size_t first, const std::optional<CoreTurn>& turn, std::span<double> opSeconds) {
    // The last thread is the one whose share is never empty.
    const bool timed = !opSeconds.empty() && worker.thread == pool_.size() - 1;
    const bool mayPause = turn && worker.thread == 0 && worker.inputs.rows() > kFewRows;
    Stopwatch watch;
    for (size_t index = first; index < pauseAt_.load(std::memory_order_relaxed); ++index) {
      std::visit(
          [&]<class Kind>(const Kind& op) {
            if constexpr (RowOp<Kind>) {
              worker.forOwnShare(worker.inputs.rowsOf(rows_[index]), [&](int row) { runOnRow(worker, op, row); });
            } else if constexpr (std::is_same_v<Kind, LinearOp>) {
              linears_[index]->run(worker);
            } else {
              runTogether(worker, op);
            }
          },
          program_.ops[index]);
      if (index + 1 == phases_.size() || phases_[index + 1] != phases_[index]) {
        if (mayPause && (turn->overdue() || worker.inputs.abandoned())) pauseAt_ = index + 1;
        pool_.barrier();
      }
      if (timed) opSeconds[index] += std::exchange(watch, {}).seconds();
    }
  }

  Program program_;
  StepLimits limits_;
  const Kernels& kernels_;
  ThreadPool pool_;
  bool unevenCores_;
  PackedWeights weights_;
  PackedAdapters adapters_;
  States states_;
  std::vector<int> phases_;
  std::vector<Rows> rows_;
  ArenaPlan plan_;
  Buffer work_;
  Scratch scratch_;
  std::vector<std::optional<BoundLinear>> linears_;  // by op
  // A rank of a split Program neither stops nor holds the cores on its own, since the ranks wait for each other.
  bool whole_;
  std::atomic<size_t> pauseAt_ = 0;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(CpuOptions options) : options_(std::move(options)), isa_(chooseInstructionSet(options_.isa)) {
    options_.threads = threadCount(options_);
    if (!options_.unevenCores) options_.unevenCores = coresDiffer();
  }

  std::string description() const override {
    return fmt::format("CPU, {}, {} thread{}", isa_.label, options_.threads, options_.threads == 1 ? "" : "s");
  }

  std::string numerics() const override {
    return fmt::format("cpu {}.{}, {}, {}", kNumericsVersion, kPanelVersion, isa_.name, mathLibraryVersion());
  }

  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    const size_t work = workBytes(program, limits, options_.threads, planArena(program, limits, phasesOf(program)));
    // Packing is over before the first step touches the arena.
    return {.weights = PackedWeights::bytes(program) + PackedAdapters::bytes(program),
            .work = std::max(work, PackedWeights::packingBytes(program)) + kThreadBytes * options_.threads,
            .perBlock = States::layoutOf(program, limits).blockBytes};
  }

  std::unique_ptr<Executable> bind(const Program& program, const StepLimits& limits,
                                   const LoadProgress& progress) const override {
    return std::make_unique<CpuExecutable>(program, limits, *isa_.kernels, options_, progress);
  }

 private:
  CpuOptions options_;
  const InstructionSet& isa_;
};

}  // namespace
}  // namespace cpu

int threadCount(const CpuOptions& options) {
  if (options.threads < 0 || options.threads > cpu::kMaxThreads) {
    fail(ErrorKind::kInvalidInput, "cannot run on {} threads. Give --threads from 1 to {}.", options.threads,
         cpu::kMaxThreads);
  }
  return options.threads == 0 ? usableCores() : options.threads;
}

std::filesystem::path defaultWeightCache() {
  const std::filesystem::path base = userCacheFolder();
  return base.empty() || environment("REPRISE_WEIGHT_CACHE") == "off" ? "" : base / "reprise" / "weights";
}

std::unique_ptr<Backend> makeCpuBackend(const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}

}  // namespace reprise
