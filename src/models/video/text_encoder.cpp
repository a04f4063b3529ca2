#include "models/video/text_encoder.h"

#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "models/family.h"

namespace reprise::video {

TextEncoder buildTextEncoder(const std::filesystem::path& folder, Precision precision) {
  constexpr size_t kLayersRead = 50;
  const Checkpoint checkpoint = openCheckpoint(folder);
  Config config = readConfig(checkpoint);
  if (config.family != &kQwen3Vl) refuseSetting("the model in " + folder.string(), config.family->name, kQwen3Vl.name);
  // The state after a model's last layer is normalised, and so is not the same thing.
  if (config.layers.size() <= kLayersRead) {
    refuseSetting("the count of layers in " + folder.string(), std::to_string(config.layers.size()), "51 or more");
  }
  config.layers.resize(kLayersRead);
  std::vector<UsedTensor> used;
  const Weights model(checkpoint, config, used);
  ModelBuilder b(config, precision);
  b.ops().expose(b.layers(b.embedTokens(model["embed_tokens"]), model["layers"], qwen3Layer), Rows::kTokens);
  return {b.ops().finish(), config.vocabulary, config.width};
}

}  // namespace reprise::video
