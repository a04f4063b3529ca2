#include "models/family.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

namespace reprise {

const Family& findFamily(std::string_view Family::*field, std::string_view value, std::string_view what) {
  // Where two share a GGUF architecture, the first is taken.
  constexpr std::array kFamilies = {&kLlama, &kMistral, &kQwen2, &kQwen3, &kQwen3Moe, &kGpt2};
  std::vector<std::string_view> known;
  for (const Family* family : kFamilies) {
    if (family->*field == value) return *family;
    if (std::ranges::find(known, family->*field) == known.end()) known.push_back(family->*field);
  }
  refuseSetting(what, value, fmt::format("{}", fmt::join(known, ", ")));
}

Assembly assemble(const Checkpoint& checkpoint, Precision precision) {
  Assembly assembly{.config = readConfig(checkpoint)};
  ModelBuilder builder(assembly.config, precision);
  const Weights model(checkpoint, assembly.config, assembly.tensors);
  assembly.program = builder.finish(assembly.config.family->write(builder, model));
  return assembly;
}

}  // namespace reprise
