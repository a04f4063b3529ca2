// EAGLE-3 fuses the inputs of some of its target's layers into one hidden row. Its first layer attends over that row
// and the next token's embedding side by side, and its logits cover only the common tokens.

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "models/draft_head.h"
#include "models/eagle_config.h"
#include "models/family.h"

namespace reprise {
namespace {

// Writes the fusion into the target's Program, so that the head reads rows of one kind at every step.
class Fusion {
 public:
  Fusion(const EagleConfig& eagle, Weights head) : eagle_(eagle), head_(std::move(head)) {}

  void operator()(Builder& ops, int layer, Value x) {
    const auto tap = std::ranges::find(eagle_.taps, layer);
    if (tap == eagle_.taps.end()) return;
    if (eagle_.normOfEachTap) x = norm(ops, x, head_["fc_norm"][static_cast<int>(tap - eagle_.taps.begin())]);
    joined_ = tap == eagle_.taps.begin() ? x : ops.concat(joined_, x);
    if (layer != eagle_.taps.back()) return;
    if (eagle_.normBeforeFc) joined_ = norm(ops, joined_, head_["input_norm"]);
    ops.expose(ops.linear(joined_, head_["fc"].linear(eagle_.decoder.width, joined_.width, false)), Rows::kTokens);
  }

 private:
  Value norm(Builder& ops, Value x, const Weights& weights) const {
    return ops.norm(x, {Norm::Kind::kRms, eagle_.decoder.epsilon, weights.gain(x.width)});
  }

  const EagleConfig& eagle_;
  Weights head_;
  Value joined_;
};

// A layer of Llama, or of Qwen3 where it has that one's norms, whose attention reads `h`.
Value eagleLayer(ModelBuilder& b, const LayerConfig& config, const Weights& layer, Value x, Value h) {
  const Weights attention = layer["self_attn"];
  x = x + (attention["q_norm"].has(".weight") ? qwen3Attention : llamaAttention)(b, config, attention, h);
  return x + b.gatedMlp(b.rmsNorm(x, layer["post_attention_layernorm"]), layer["mlp"]);
}

Value writeEagle(ModelBuilder& b, const EagleConfig& eagle, const Weights& head, const Assembly& target) {
  const Config& config = eagle.decoder;
  const auto ownOrTargets = [&](const Weights& own, int64_t rows, const Matrix& targets) {
    const bool shared = !own.has(".weight") && targets.rows() == rows && targets.cols() == config.width;
    return shared ? targets : own.matrix(rows, config.width, WeightRole::kVocabulary);
  };
  const Weights first = head["midlayer.hidden_norm"].has(".weight") ? head["midlayer"] : head["layers"][0];
  Value token = b.ops().embedTokens(ownOrTargets(head["embed_tokens"], config.vocabulary, target.embeddings));
  token = b.rmsNorm(token, first["input_layernorm"]);
  const Value hidden = b.ops().input(config.width);
  const Value normalized = b.rmsNorm(hidden, first["hidden_norm"]);
  Value x = eagle.normBeforeResidual ? normalized : hidden;
  x = eagleLayer(b, config.layers[0], first, x, b.ops().concat(token, normalized));
  for (int index = 1; index < std::ssize(config.layers); ++index) {
    const Weights layer = head["layers"][index];
    x = eagleLayer(b, config.layers[index], layer, x, b.rmsNorm(x, layer["input_layernorm"]));
  }
  const Value output = b.rmsNorm(x, head["norm"]);
  b.ops().expose(eagle.normOutput ? output : x, Rows::kOutputs);
  const Matrix projection = ownOrTargets(head["lm_head"], std::ssize(eagle.targetTokens), target.outputProjection);
  return b.ops().linear(output, {projection, {}, WeightRole::kVocabulary});
}

// A head that is run without one of its parts changes no answer, so nothing else would show that it drafts badly.
void refuseUnusedTensors(const Checkpoint& head, const std::vector<UsedTensor>& used) {
  std::set<std::string_view> names;
  for (const UsedTensor& tensor : used) names.insert(tensor.parts.front().tensor().name);
  for (const auto& [name, tensor] : head.tensors) {
    const bool onlyForTraining = name.starts_with("verifier_") || name == "t2d" || name.ends_with(".inv_freq");
    if (onlyForTraining || names.contains(name)) continue;
    fail(ErrorKind::kUnsupported,
         "{} has a tensor {} that its settings give no use. Check its config.json, or use a plain EAGLE-3 head.",
         head.path.string(), printable(name));
  }
}

// Draft state is cached as whole paths of pages, so layers with a window keep all of theirs too.
void keepEveryPage(Program& program) {
  program.pageGroups = {Reach{}};
  for (AttentionState& state : program.states) state.group = 0;
}

}  // namespace

ModelWithHead buildWithEagleHead(const Checkpoint& target, const Checkpoint& head, Precision precision,
                                 int imageDepth) {
  EagleConfig eagle = readEagleConfig(head, readConfig(target));
  std::vector<UsedTensor> used;
  const Weights weights(head, eagle.decoder, used);
  Assembly assembly = assemble(target, precision, {.onLayer = Fusion(eagle, weights), .imageDepth = imageDepth});
  ModelBuilder builder(eagle.decoder, precision);
  Program program = builder.finish(writeEagle(builder, eagle, weights, assembly));
  refuseUnusedTensors(head, used);
  keepEveryPage(program);
  return {modelOf(std::move(assembly), target), {"EAGLE-3", std::move(program), std::move(eagle.targetTokens)}};
}

}  // namespace reprise
