#pragma once

#include <vector>

#include "backends/cpu/packed_adapters.h"
#include "backends/cpu/projection.h"

namespace reprise::cpu {

// A LinearOp with its weights and operands found, once for all steps. It borrows all that it is made from.
class BoundLinear {
 public:
  BoundLinear(const LinearOp& op, const PackedWeights& weights, const LinearUpdates& updates, const Arena& arena);

  // On every thread.
  void run(const Worker& worker) const;

 private:
  ProjectionInput prepareInput(const Worker& worker) const;
  template <class Body>
  bool forOwnDowns(const Worker& worker, const ProjectionInput& input, Body body) const;
  bool reduce(const Worker& worker, const ProjectionInput& input) const;

  const LinearOp* op_;
  std::span<const PackedMatrix> downs_;
  std::vector<BoundProjection> projections_;
  int panels_ = 0;
  bool quantized_ = false;
};

}  // namespace reprise::cpu
