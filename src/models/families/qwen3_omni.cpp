// Qwen3-Omni's thinker is Qwen3-MoE, with the rotary pairs shared among three axes of position. Its image encoder is in
// vision/, and its audio encoder and talker are in omni/.

#include "models/family.h"

namespace reprise {
namespace {

Config configureThinker(const Settings& settings) {
  Config config = readDecoderConfig(
      settings,
      {.vocabulary = 3584, .context = 32768, .width = 2048, .hidden = 18944, .layers = 28, .heads = 28, .kvHeads = 4});
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  config.rope = readRopeParameters(settings, ropeKeys(settings), config.context, 1000000);
  config.rope->sections = readRopeSections(ropeKeys(settings), {24, 20, 20});
  readQwenExperts(settings, {.count = 128, .chosen = 8, .hidden = 768, .renormalize = true}, config);
  return config;
}

}  // namespace

const Family kQwen3Omni = {
    "Qwen3-Omni", {"qwen3_omni_moe", "qwen3_omni_moe_text"}, "", configureThinker, writeQwen3Moe};

}  // namespace reprise
