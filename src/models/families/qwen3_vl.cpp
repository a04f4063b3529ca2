// Qwen3-VL's language models are Qwen3 and Qwen3-MoE, with the rotary pairs shared among three axes of position. The
// image encoder is in vision/.

#include "models/family.h"

namespace reprise {
namespace {

Config configure(const Settings& settings, const DecoderDefaults& defaults) {
  Config config = readDecoderConfig(settings, defaults);
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  config.rope = readRopeParameters(settings, ropeKeys(settings), config.context, 500000);
  config.rope->sections = readRopeSections(ropeKeys(settings), {24, 20, 20});
  return config;
}

Config configureDense(const Settings& settings) {
  return configure(settings, {.vocabulary = 151936, .context = 128000, .hidden = 22016, .kvHeads = 32, .headDim = 128});
}

Config configureMoe(const Settings& settings) {
  Config config = configure(settings, {.vocabulary = 151936,
                                       .context = 128000,
                                       .width = 2048,
                                       .hidden = 5632,
                                       .layers = 24,
                                       .heads = 16,
                                       .kvHeads = 16});
  readQwenExperts(settings, {.count = 60, .chosen = 4, .hidden = 1408}, config);
  config.experts.renormalize = true;
  return config;
}

}  // namespace

const Family kQwen3Vl = {"Qwen3-VL", {"qwen3_vl", "qwen3_vl_text"}, "qwen3vl", configureDense, writeQwen3};
const Family kQwen3VlMoe = {"Qwen3-VL-MoE", {"qwen3_vl_moe", "qwen3_vl_moe_text"},
                            "qwen3vlmoe",   configureMoe,
                            writeQwen3Moe,  {.experts = true}};

}  // namespace reprise
