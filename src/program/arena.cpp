#include "program/arena.h"

#include <algorithm>
#include <limits>

#include "base/numbers.h"

namespace reprise {
namespace {

struct Tenant {
  size_t begin;
  size_t end;
  int lastPhase;
};

// Takes the first gap that is wide enough. `tenants` stays sorted by address.
size_t moveIn(std::vector<Tenant>& tenants, size_t size, int lastPhase) {
  size_t begin = 0;
  auto next = tenants.begin();
  for (; next != tenants.end() && next->begin < begin + size; ++next) begin = next->end;
  tenants.insert(next, {begin, begin + size, lastPhase});
  return begin;
}

}  // namespace

ArenaPlan planArena(const Program& program, const StepLimits& limits, std::span<const int> phaseOfOp) {
  std::vector<int> lastRead(program.values.size());
  for (size_t op = 0; op < program.ops.size(); ++op) {
    for (const ValueId* id : operandsOf(program.ops[op]).reads) lastRead[static_cast<size_t>(*id)] = phaseOfOp[op];
  }
  if (program.logits != kNoValue) lastRead[static_cast<size_t>(program.logits)] = std::numeric_limits<int>::max();
  for (const Exposed& exposed : program.exposed)
    lastRead[static_cast<size_t>(exposed.value)] = std::numeric_limits<int>::max();

  ArenaPlan plan{std::vector<ArenaPlan::Slot>(program.values.size())};
  std::vector<Tenant> tenants;
  for (size_t op = 0; op < program.ops.size(); ++op) {
    std::erase_if(tenants, [&](const Tenant& tenant) { return tenant.lastPhase < phaseOfOp[op]; });
    for (const ValueId* id : operandsOf(program.ops[op]).writes) {
      const auto index = static_cast<size_t>(*id);
      const ValueInfo& value = program[*id];
      const int stride = roundUp(value.width, ArenaPlan::kRowAlignment);
      const size_t size = static_cast<size_t>(limits.rowsOf(value.rows)) * stride;
      const size_t offset = moveIn(tenants, size, std::max(lastRead[index], phaseOfOp[op]));
      plan.slots[index] = {offset, stride};
      plan.floats = std::max(plan.floats, offset + size);
    }
  }
  return plan;
}

}  // namespace reprise
