#include "models/adapter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "models/adapter_files.h"
#include "models/adapter_targets.h"

namespace reprise {
namespace {

// Of the values that each weight gets, so that neither the files' layout nor their names count.
std::string digestOf(const Adapter& adapter, const std::filesystem::path& file) {
  Hasher hasher;
  for (const auto& [weight, update] : adapter) {
    hasher.add(fmt::format("{} {} {}\n", static_cast<int>(weight), update.down.rows(), update.scale));
    for (const Matrix* factor : {&update.down, &update.up}) {
      const std::vector<float> values = factor->readAll();
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        fail(ErrorKind::kInvalidInput,
             "tensor {} in {} holds NaN or infinity. Take the adapter from before its training diverged.",
             printable(factor->tensor().name), file.string());
      }
      hasher.add(std::as_bytes(std::span(values)));
      if (factor->tensor().file) factor->tensor().file->release();
    }
  }
  return hasher.finishHex();
}

}  // namespace

AddedAdapter addAdapter(Model& model, const Checkpoint& checkpoint, const std::filesystem::path& path) {
  const StoredAdapter stored = readAdapter(path);
  const std::string file = stored.file.string();
  AdapterTargets targets(checkpoint, model.program);
  Adapter adapter;
  for (const auto& [module, update] : stored.updates) {
    if (module.find(".experts.") != std::string::npos || module.ends_with(".experts")) {
      fail(ErrorKind::kUnsupported,
           "{} adapts {}, and routed experts take no adapters. Merge it into its model with PEFT.", file,
           printable(module));
    }
    Adapter placed = targets.place(module, update);
    if (placed.empty()) {
      fail(ErrorKind::kInvalidInput,
           "{} adapts {}, of {} inputs and {} outputs, but {} runs no such linear layer. Check that the adapter was "
           "trained on this model.",
           file, printable(module), update.down.cols(), update.up.rows(), checkpoint.path.string());
    }
    adapter.merge(placed);
    if (!placed.empty())
      fail(ErrorKind::kInvalidInput, "{} has {} under two names. Save it again.", file, printable(module));
  }
  for (const auto& [module, copy] : stored.copies) {
    if (targets.holds(module, copy)) continue;
    fail(ErrorKind::kUnsupported,
         "{} replaces the whole matrix of {}, and only LoRA updates work. Merge it into its model with PEFT.", file,
         printable(module));
  }
  AddedAdapter added{static_cast<AdapterId>(model.program.adapters.size()), digestOf(adapter, stored.file)};
  model.program.adapters.push_back(std::move(adapter));
  return added;
}

}  // namespace reprise
