#include "models/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/words.h"

namespace reprise {
namespace {

constexpr std::array kFamilies = {
#define REPRISE_FAMILY(constant) &(constant),
#include "models/families/list.inc"
#undef REPRISE_FAMILY
};

template <class NamesOf>
const Family& findFamily(std::string_view value, std::string_view what, const NamesOf& namesOf) {
  std::vector<std::string_view> known;
  for (const Family* family : kFamilies) {
    for (const std::string_view name : namesOf(*family)) {
      if (name.empty()) continue;
      if (name == value) return *family;
      if (std::ranges::find(known, name) == known.end()) known.push_back(name);
    }
  }
  refuseSetting(what, value, listed(known));
}

}  // namespace

const Family& familyOfModelType(std::string_view modelType, std::string_view what) {
  return findFamily(modelType, what, [](const Family& family) { return family.modelTypes; });
}

const Family& familyOfArchitecture(std::string_view architecture, std::string_view what) {
  return findFamily(architecture, what, [](const Family& family) { return std::array{family.architecture}; });
}

Assembly assemble(const Checkpoint& checkpoint, Precision precision, Taps taps) {
  Assembly assembly{.config = readConfig(checkpoint)};
  ModelBuilder builder(assembly.config, precision, std::move(taps));
  const Weights model(checkpoint, assembly.config, assembly.tensors);
  assembly.program = builder.finish(assembly.config.family->write(builder, model));
  assembly.embeddings = builder.embeddings();
  assembly.outputProjection = builder.outputProjection();
  return assembly;
}

}  // namespace reprise
