// The talker's decoder is Qwen3-MoE with a shared expert, and its code predictor a small Qwen3.

#include "models/omni/talker.h"

#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "formats/checkpoint.h"
#include "models/family.h"

namespace reprise {
namespace {

constexpr int kControlCodes = 1024;  // the end of the decoder's vocabulary
constexpr int kMaxCodesPerFrame = 64;

const Family kTalkerFamily = {"Qwen3-Omni's talker"};

Config configureTalkerPart(const Checkpoint& checkpoint, const Settings& settings, const DecoderDefaults& defaults) {
  Config config = readDecoderConfig(settings, defaults);
  config.family = &kTalkerFamily;
  config.qkvBias = config.outputBias = settings.flag("attention_bias").value_or(false);
  checkProportions(config, checkpoint);
  return config;
}

Config configureTalkerDecoder(const Checkpoint& checkpoint, const Settings& settings) {
  Config config = configureTalkerPart(
      checkpoint, settings,
      {.vocabulary = 3072, .context = 32768, .width = 1024, .hidden = 2048, .layers = 20, .heads = 16, .kvHeads = 2});
  config.rope->sections = readRopeSections(ropeKeys(settings), {24, 20, 20});
  readQwenExperts(settings, {.count = 128, .chosen = 8, .hidden = 384}, config);
  if (config.vocabulary <= kControlCodes) {
    refuseSetting(settings.describe("vocab_size"), std::to_string(config.vocabulary), "more than 1024");
  }
  return config;
}

Program writeTalkerDecoder(ModelBuilder& b, const Weights& talker, int thinkerWidth, int sharedHidden) {
  Builder& ops = b.ops();
  const Config& config = b.config();
  const Value thought = ops.input(thinkerWidth);
  const Value kind = ops.input(2);
  const Value codes = ops.input(config.width);
  const auto project = [&](const Weights& mlp, int channel) {
    const Value h = ops.linear(thought, mlp["linear_fc1"].linear(config.hidden, thinkerWidth, true), config.activation);
    const Value projected = b.linear(h, mlp["linear_fc2"], config.width, true);
    return projected * ops.slice(kind, channel, 1);
  };
  const auto layer = [&](ModelBuilder& /*b*/, const LayerConfig& own, const Weights& weights, Value x) {
    x = x + qwen3Attention(b, own, weights["self_attn"], b.rmsNorm(x, weights["input_layernorm"]));
    const Value h = b.rmsNorm(x, weights["post_attention_layernorm"]);
    return x + expertsWithShared(b, weights["mlp"], h, sharedHidden);
  };
  Value x = project(talker["text_projection"], 0);
  x = x + project(talker["hidden_projection"], 1) + codes;
  x = b.rmsNorm(b.layers(x, talker["model.layers"], layer), talker["model.norm"]);
  ops.expose(x, Rows::kOutputs);
  return b.finish(
      ops.linear(x, talker["codec_head"].linear(config.vocabulary, x.width, false, WeightRole::kVocabulary)));
}

Program writeCodePredictor(ModelBuilder& b, const Weights& model) {
  return b.finish(b.rmsNorm(b.layers(b.ops().input(b.config().width), model["layers"], qwen3Layer), model["norm"]));
}

Program writeCodeHead(const Config& predictor, const Weights& head, Precision precision) {
  Builder ops(precision);
  const LinearWeights weights = head.linear(predictor.vocabulary, predictor.width, false, WeightRole::kVocabulary);
  return ops.finish(ops.linear(ops.input(predictor.width), weights));
}

int32_t readTalkerId(const Settings& settings, std::string_view key, int fallback, int vocabulary) {
  const int id = settings.count(key, vocabulary - 1).value_or(fallback);
  if (id < vocabulary) return id;
  fail(ErrorKind::kInvalidInput, "{} is missing. Add it, or download the model again.", settings.describe(key));
}

Talker::Tokens readTalkerTokens(const Settings& outer, int vocabulary) {
  const auto id = [&](std::string_view key, int fallback) { return readTalkerId(outer, key, fallback, vocabulary); };
  return {id("im_start_token_id", 151644), id("user_token_id", 872),       id("assistant_token_id", 77091),
          id("tts_bos_token_id", 151672),  id("tts_eos_token_id", 151673), id("tts_pad_token_id", 151671)};
}

Talker::Codes readTalkerCodes(const Settings& talker, int vocabulary) {
  const auto id = [&](std::string_view key, int fallback) { return readTalkerId(talker, key, fallback, vocabulary); };
  Talker::Codes codes{
      .sounds = vocabulary - kControlCodes,
      .noThought = {id("codec_nothink_id", 4203), id("codec_think_bos_id", 4204), id("codec_think_eos_id", 4205)},
      .pad = id("codec_pad_id", 4196),
      .start = id("codec_bos_id", 4197),
      .end = id("codec_eos_token_id", 4198)};
  const Settings speakers = talker.section("speaker_id");
  for (const std::string& name : speakers.keys()) {
    codes.speakers[lowerCase(name)] = readTalkerId(speakers, name, vocabulary, vocabulary);
  }
  if (!codes.speakers.empty()) return codes;
  fail(ErrorKind::kInvalidInput, "{} names no speaker. Download the model again.", talker.describe("speaker_id"));
}

}  // namespace

Talker buildTalker(const Checkpoint& checkpoint, Precision precision) {
  const Config thinker = readConfig(checkpoint);
  if (!thinker.spokenLayer) {
    fail(ErrorKind::kUnsupported, "{} has no talker, so it cannot speak. Use a model such as Qwen3-Omni's Instruct.",
         checkpoint.path.string());
  }
  const Settings outer = outerSettings(checkpoint);
  const Settings settings = outer.section("talker_config");
  const Settings text = settings.section("text_config");
  const Config decoder = configureTalkerDecoder(checkpoint, text);
  checkProportions(decoder, checkpoint);
  const Config predictor = configureTalkerPart(checkpoint, settings.section("code_predictor_config"),
                                               {.vocabulary = 2048,
                                                .context = 32768,
                                                .width = decoder.width,
                                                .hidden = 3072,
                                                .layers = 5,
                                                .heads = 16,
                                                .kvHeads = 8,
                                                .headDim = 128});
  // The two read each other's rows as they are.
  if (predictor.width != decoder.width) {
    refuseSetting(settings.describe("code_predictor_config.hidden_size"), std::to_string(predictor.width),
                  fmt::format("the talker's own, {}", decoder.width));
  }
  std::vector<UsedTensor> used;
  const Weights decoderWeights = Weights(checkpoint, decoder, used)["talker"];
  const Weights predictorWeights = Weights(checkpoint, predictor, used)["talker.code_predictor"];
  ModelBuilder decoderBuilder(decoder, precision);
  ModelBuilder predictorBuilder(predictor, precision);
  const int sharedHidden = text.size("shared_expert_intermediate_size", kMaxChannels).value_or(768);
  Talker talker{.decoder = writeTalkerDecoder(decoderBuilder, decoderWeights, thinker.width, sharedHidden),
                .predictor = writeCodePredictor(predictorBuilder, predictorWeights["model"]),
                .tokenEmbeddings = Weights(checkpoint, thinker, used)["embed_tokens"].embeddings(),
                .codeEmbeddings = {decoderWeights["model.codec_embedding"].matrix(decoder.vocabulary, decoder.width)},
                .tokens = readTalkerTokens(outer, thinker.vocabulary),
                .codes = readTalkerCodes(settings, decoder.vocabulary)};
  for (int head = 0; head + 1 < settings.size("num_code_groups", kMaxCodesPerFrame).value_or(32); ++head) {
    talker.heads.push_back(writeCodeHead(predictor, predictorWeights["lm_head"][head], precision));
    talker.codeEmbeddings.push_back(
        predictorWeights["model.codec_embedding"][head].matrix(predictor.vocabulary, decoder.width));
  }
  return talker;
}

}  // namespace reprise
