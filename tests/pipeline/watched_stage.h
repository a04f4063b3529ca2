#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// Passes every call on, but leaves each step to a test.
class WatchedStage : public IStage {
 public:
  using Step = std::function<void(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses,
                                  IStage& inner)>;
  WatchedStage(std::unique_ptr<IStage> inner, Step step) : inner_(std::move(inner)), step_(std::move(step)) {}

  void preallocate() override { inner_->preallocate(); }
  bool admit(const StageExecContext& ctx, std::string& reason) override { return inner_->admit(ctx, reason); }
  void prepare(StageExecContext& ctx) override { inner_->prepare(ctx); }
  StageStatus step(StageExecContext& ctx) override { return inner_->step(ctx); }
  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    step_(members, statuses, *inner_);
  }
  void finish(StageExecContext& ctx, FinishReason reason) override { inner_->finish(ctx, reason); }
  Json diagnostics(const RequestSlot& slot) const override { return inner_->diagnostics(slot); }
  // Twice, since that must change nothing.
  void reset() override {
    inner_->reset();
    inner_->reset();
  }

 private:
  std::unique_ptr<IStage> inner_;
  Step step_;
};

// The runners, with the stages of these watched.
inline Runners watching(const std::vector<std::string>& names, const WatchedStage::Step& step,
                        Runners runners = builtinRunners()) {
  for (const std::string& name : names) {
    runners[name].create = [create = runners[name].create, step](const StageInitContext& init) {
      return std::make_unique<WatchedStage>(create(init), step);
    };
  }
  return runners;
}

}  // namespace reprise::pipeline
