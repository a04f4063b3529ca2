#include "backends/cpu/packed_adapters.h"

#include <algorithm>

#include "base/numbers.h"

namespace reprise::cpu {
namespace {

bool isSameView(const Matrix& left, const Matrix& right) {
  return left.tensor().bytes.data() == right.tensor().bytes.data() && left.describeView() == right.describeView();
}

int panelsOf(const Matrix& matrix) { return static_cast<int>(ceilDiv(matrix.rows(), kPanelChannels)); }

// One adapter's part in one op. In memory its ups follow the stack of its downs.
struct OpLayout {
  struct Part {
    WeightId weight;
    const LowRank* update;
    UpMatrix up;
    bool ownsDown;  // the parts of a fused projection share one
  };

  OpLayout(const Program& program, const LinearOp& op, const Adapter& adapter) {
    downs.columns = program[op.in].width;
    std::vector<WeightId> weights;
    for (const Projection& projection : op.projections) {
      if (projection.gate) weights.push_back(projection.gate->weight);
      weights.push_back(projection.map.weight);
    }
    for (const WeightId weight : weights) {
      if (const auto entry = adapter.find(weight); entry != adapter.end()) add(program, weight, entry->second);
    }
    // The op quantises its input where any of its matrices needs that.
    if (std::ranges::any_of(weights, [&](WeightId id) { return infoOf(program[id].type).quantized(); })) {
      downs.type = DType::kQ80;
    }
  }

  void add(const Program& program, WeightId weight, const LowRank& update) {
    const auto sharer =
        std::ranges::find_if(parts, [&](const Part& part) { return isSameView(part.update->down, update.down); });
    const bool ownsDown = sharer == parts.end();
    const UpMatrix up{.type = infoOf(program[weight].type).quantized() ? DType::kQ80 : update.up.type(),
                      .rank = static_cast<int>(update.down.rows()),
                      .firstReduced = ownsDown ? downs.channels : sharer->up.firstReduced,
                      .scale = update.scale};
    downs.type = parts.empty() || downs.type == update.down.type() ? update.down.type() : DType::kF32;
    if (ownsDown) downs.channels += panelsOf(update.down) * kPanelChannels;
    parts.push_back({weight, &update, up, ownsDown});
  }

  static size_t bytesOf(const Part& part) { return roundUp(panelsOf(part.update->up) * part.up.panelBytes(), 64); }
  size_t downBytes() const { return roundUp(downs.bytes(), 64); }

  PackedMatrix downs;
  std::vector<Part> parts;
};

// Calls body(index of the adapter, index of the op, layout), in the order in which a step reads them.
template <class Body>
void forEachLayout(const Program& program, Body body) {
  for (size_t adapter = 0; adapter < program.adapters.size(); ++adapter) {
    for (size_t index = 0; index < program.ops.size(); ++index) {
      const auto* op = std::get_if<LinearOp>(&program.ops[index]);
      if (op != nullptr) body(adapter, index, OpLayout(program, *op, program.adapters[adapter]));
    }
  }
}

}  // namespace

size_t PackedAdapters::bytes(const Program& program) {
  size_t total = 0;
  forEachLayout(program, [&](size_t /*adapter*/, size_t /*op*/, const OpLayout& layout) {
    total += layout.downBytes();
    for (const OpLayout::Part& part : layout.parts) total += OpLayout::bytesOf(part);
  });
  return total;
}

int PackedAdapters::reducedWidth(const Program& program) {
  int most = 0;
  forEachLayout(program, [&](size_t /*adapter*/, size_t /*op*/, const OpLayout& layout) {
    most = std::max(most, layout.downs.channels);
  });
  return most;
}

PackedAdapters::PackedAdapters(const Program& program)
    : packed_(bytes(program), Buffer::Pages::kHuge), updates_(program.ops.size()) {
  std::byte* next = packed_.data();
  forEachLayout(program, [&](size_t adapter, size_t op, const OpLayout& layout) {
    if (layout.parts.empty()) return;
    LinearUpdates& updates = updates_[op];
    updates.downs.resize(program.adapters.size());
    updates.downs[adapter] = layout.downs;
    updates.downs[adapter].data = next;
    std::byte* nextDown = next;
    next += layout.downBytes();
    for (const OpLayout::Part& part : layout.parts) {
      for (int panel = 0; part.ownsDown && panel < panelsOf(part.update->down); ++panel) {
        packPanel(part.update->down, layout.downs.type, panel, nextDown);
        nextDown += panelBytes(layout.downs.type, layout.downs.columns);
      }
      packUp(part.update->up, part.up, next);
      std::vector<UpMatrix>& ups = updates.ups[part.weight];
      ups.resize(program.adapters.size());
      ups[adapter] = part.up;
      ups[adapter].data = next;
      next += OpLayout::bytesOf(part);
      if (const auto& file = part.update->up.tensor().file) file->release();
    }
  });
}

}  // namespace reprise::cpu
