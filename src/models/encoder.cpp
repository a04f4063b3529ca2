#include "models/encoder.h"

#include "base/error.h"
#include "formats/checkpoint.h"

namespace reprise {

Config encoderConfig(const Checkpoint& files, const TransformerSizes& sizes) {
  if (sizes.width % sizes.heads != 0) {
    fail(ErrorKind::kInvalidInput,
         "an encoder in {} has {} channels, which {} heads cannot share. Correct it, or download it again.",
         files.path.string(), sizes.width, sizes.heads);
  }
  const int headDim = sizes.width / sizes.heads;
  Config config{.width = sizes.width,
                .hidden = sizes.hidden,
                .heads = sizes.heads,
                .kvHeads = sizes.heads,
                .headDim = headDim,
                .epsilon = static_cast<float>(sizes.epsilon),
                .activation = sizes.activation,
                .qkvBias = true,
                .outputBias = true,
                .mlpBias = true,
                .layers = plainLayers(sizes.layers, headDim)};
  checkProportions(config, files);
  return config;
}

Value attendToAll(ModelBuilder& b, const ModelBuilder::Qkv& heads) {
  return b.ops().encoderAttention(heads.queries, heads.keys, heads.values, b.config().headDim,
                                  b.config().layers.front().scoreScale);
}

}  // namespace reprise
