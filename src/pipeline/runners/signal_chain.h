#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "models/sound/signal.h"
#include "pipeline/runners/stage_model.h"
#include "reprise/stage.h"

namespace reprise::pipeline {

// A vocoder's programs, one after another, on a piece of a signal at a time. Each also computes the rows around the
// piece that it depends on, so the result is that of the whole signal, in memory that does not grow with it.
class SignalChain {
 public:
  SignalChain(std::vector<SignalProgram> programs, int pieceRows);

  uint64_t bytes(const Backend& backend) const;
  void load(const Backend& backend);

  int inputWidth() const { return links_.front().model.program().inputWidths.front(); }
  int outputWidth() const { return outputWidth_; }
  // How many input rows past its own a row of the result depends on.
  int lookAhead() const { return links_.front().after; }

  // `count` rows of the result, from `first` on, valid until the next call. `input` is all rows of the signal. Nothing
  // where it was abandoned.
  std::optional<ValueRows> run(std::span<const float> input, int64_t first, int count, const AbandonToken& abandon);

 private:
  struct Link {
    StageModel model;
    int before;  // rows of its input beside the piece, for itself and all that follows
    int after;
  };

  int outputWidth_;
  std::deque<Link> links_;
};

}  // namespace reprise::pipeline
