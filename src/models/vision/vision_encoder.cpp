#include "models/vision/vision_encoder.h"

#include <array>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/checkpoint.h"
#include "models/vision/tower_config.h"

namespace reprise {
namespace {

struct VisionFamily {
  std::string_view type;  // a model_type, or an mmproj's projector_type
  std::unique_ptr<VisionEncoder> (*load)(const EncoderOrder& order);
};

constexpr auto kVisionFamilies = std::to_array<VisionFamily>({
    {"idefics3", loadSmolVlm},
    {"smolvlm", loadSmolVlm},
    {"qwen3_vl", loadQwen3Vl},
    {"qwen3_vl_moe", loadQwen3Vl},
    {"qwen3_5", loadQwen3Vl},
    {"qwen3_5_moe", loadQwen3Vl},
    {"qwen3_omni_moe", loadQwen3Vl},
    {"qwen3vl_merger", loadQwen3Vl},
});

std::string encoderType(const Checkpoint& files) {
  if (!files.gguf) {
    return thinkerSettings(files).has("vision_config") ? outerSettings(files).text("model_type").value_or("") : "";
  }
  // A file that also holds an audio encoder has the second key.
  const std::optional<std::string_view> type = files.gguf->getString("clip.projector_type");
  return std::string(type ? *type : projectorKeys(files).text("projector_type").value_or(""));
}

}  // namespace

std::unique_ptr<VisionEncoder> loadVisionEncoder(const Checkpoint& model, const Checkpoint& files, Precision precision,
                                                 int imageMaxTokens) {
  if (imageMaxTokens < 1 || imageMaxTokens > kMaxImageTokens) {
    fail(ErrorKind::kInvalidInput, "--image-max-tokens is {}, but must be from 1 to {}.", imageMaxTokens,
         withCommas(kMaxImageTokens));
  }
  const auto* family = std::ranges::find(kVisionFamilies, std::string_view(encoderType(files)), &VisionFamily::type);
  if (family == kVisionFamilies.end()) return nullptr;
  return family->load({model, readConfig(model), files, precision, imageMaxTokens});
}

}  // namespace reprise
