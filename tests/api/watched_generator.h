#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "api/generator.h"

namespace reprise::testing {

// Called on the engine's thread, before each step.
using StepWatcher = std::function<void(const StepInputs&)>;

class WatchedBackend : public Backend {
 public:
  WatchedBackend(std::unique_ptr<Backend> inner, StepWatcher watcher)
      : inner_(std::move(inner)), watcher_(std::move(watcher)) {}

  std::string description() const override { return inner_->description(); }
  std::string numerics() const override { return inner_->numerics(); }
  MemoryNeed measure(const Program& program, const StepLimits& limits) const override {
    return inner_->measure(program, limits);
  }
  std::unique_ptr<Executable> bind(const Program& program, const StepLimits& limits,
                                   const LoadProgress& progress) const override {
    return std::make_unique<Watched>(inner_->bind(program, limits, progress), watcher_);
  }

 private:
  struct Watched : Executable {
    Watched(std::unique_ptr<Executable> bound, StepWatcher onStep)
        : inner(std::move(bound)), watcher(std::move(onStep)) {}

    Logits step(const StepInputs& inputs, std::span<double> opSeconds) override {
      watcher(inputs);
      return inner->step(inputs, opSeconds);
    }
    ValueRows exposed(ExposedId id) const override { return inner->exposed(id); }
    void touchState(int pool, int32_t id) override { inner->touchState(pool, id); }
    void copyState(int pool, int32_t from, int32_t to) override { inner->copyState(pool, from, to); }
    void readState(int pool, int32_t id, std::span<std::byte> bytes) override { inner->readState(pool, id, bytes); }
    void writeState(int pool, int32_t id, std::span<const std::byte> bytes) override {
      inner->writeState(pool, id, bytes);
    }

    std::unique_ptr<Executable> inner;
    StepWatcher watcher;
  };

  std::unique_ptr<Backend> inner_;
  StepWatcher watcher_;
};

inline std::unique_ptr<Generator> watchedGenerator(const RuntimeConfig& config, StepWatcher watcher) {
  const WatchedBackend backend(makeBackend(config), std::move(watcher));
  const OpenedModel model = openModel(config);
  return std::make_unique<Generator>(model, backend, config, planMemory(model, backend, config));
}

}  // namespace reprise::testing
