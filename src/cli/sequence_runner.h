#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "api/opened_model.h"

namespace reprise::cli {

// A model that is driven step by step, with no engine: each sequence owns a fixed run of pages in each group, and
// a recurrent slot.
class SequenceRunner {
 public:
  struct Shape {
    int sequences = 1;
    int length = 0;
  };

  // Takes just the memory for the largest of `shapes`, unless `config` asks for more. A runner that is
  // already loaded `beside` this one shares its memory limit.
  SequenceRunner(const OpenedModel& model, const RuntimeConfig& config, std::span<const Shape> shapes, Outputs outputs,
                 const SequenceRunner* beside = nullptr);

  // Shares out the pages for one of the shapes. The first needs no call.
  void arrange(Shape shape);

  // Gives a sequence's pages from position `first` to `end` the bytes of those before. That is no text's state, but it
  // takes as long to attend to.
  void repeatState(int sequence, int first, int end);

  // Adds tokens to the next step, and asks for the logits of the last `outputs` of them.
  void add(int sequence, std::span<const int32_t> tokens, int firstPosition, int outputs);
  const StepInputs& inputs() const { return inputs_; }
  Logits step(std::span<double> opSeconds = {});

  // From now on, steps run as the engine's do: a device replays them, and sends back a token in place of each row of
  // logits.
  void runAsEngine();

  const MemoryPlan& plan() const { return plan_; }
  const Backend& backend() const { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_;
  MemoryPlan plan_;
  std::unique_ptr<Executable> executable_;
  StepInputs inputs_;
  std::vector<WindowGroup> groups_;
  std::vector<std::vector<PageId>> pages_;  // for each group, the sequences' tables end to end
  std::vector<std::span<const PageId>> tables_;
  size_t tableLength_ = 0;
  TokenPicker* picker_ = nullptr;
};

}  // namespace reprise::cli
