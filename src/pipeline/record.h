#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// The calls that a stage gets for a request, in their order. Leaving is `diagnostics`, and `reset` if it was the last.
enum class Call : uint8_t { kAdmit, kPrepare, kStep, kFinish, kLeave };

struct Result::Details {
  static constexpr size_t kMaxSpans = size_t{1} << 16;

  struct Span {
    size_t stage = 0;  // its place in the route
    Call call = Call::kStep;
    size_t cohort = 1;
    double startSeconds = 0;
    double endSeconds = 0;
  };
  std::vector<Span> spans;
  int64_t droppedSpans = 0;
  std::vector<std::pair<std::string, std::shared_ptr<const Json>>> diagnostics;
};

}  // namespace reprise::pipeline
