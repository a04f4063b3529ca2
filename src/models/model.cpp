#include "models/model.h"

#include <algorithm>
#include <map>
#include <utility>

#include "models/family.h"
#include "models/generation_defaults.h"

namespace reprise {
namespace {

std::vector<StoredType> countStoredTypes(const std::vector<UsedTensor>& tensors) {
  std::map<DType, int64_t> counts;
  for (const UsedTensor& tensor : tensors) {
    for (const Matrix& part : tensor.parts) counts[part.forProducts().type()] += part.rows() * part.cols();
  }
  std::vector<StoredType> types;
  types.reserve(counts.size());
  for (const auto& [type, parameters] : counts) types.push_back({type, parameters});
  std::ranges::stable_sort(types, std::greater(), &StoredType::parameters);
  return types;
}

}  // namespace

Model modelOf(Assembly assembly, const Checkpoint& checkpoint) {
  const Config& config = assembly.config;
  ModelFacts facts{.family = std::string(config.family->name),
                   .layers = static_cast<int>(config.layers.size()),
                   .vocabularySize = config.vocabulary,
                   .context = config.context,
                   .contextIsHardLimit = config.family->gguf.learnedPositions,
                   .parameters = countParameters(assembly.tensors),
                   .storedTypes = countStoredTypes(assembly.tensors),
                   .endTokens = readEndTokens(checkpoint, config.vocabulary),
                   .sampling = readSamplingDefaults(checkpoint)};
  Model model{std::move(facts), std::move(assembly.program)};
  if (config.spokenLayer) model.spokenState = static_cast<ExposedId>(model.program.exposed.size() - 1);
  return model;
}

Model buildModel(const Checkpoint& checkpoint, Precision precision, int imageDepth) {
  return modelOf(assemble(checkpoint, precision, {.imageDepth = imageDepth}), checkpoint);
}

}  // namespace reprise
