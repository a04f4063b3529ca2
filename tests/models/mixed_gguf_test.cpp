#include <gtest/gtest.h>

#include <array>

#include "backends/cpu/cpu_backend.h"
#include "formats/checkpoint.h"
#include "formats/gguf_writer.h"
#include "models/model.h"
#include "support/random_weights.h"
#include "support/temp_dir.h"

namespace reprise::testing {
namespace {

constexpr int kWidth = 256;
constexpr int kVocabulary = 40;

using Tensors = std::vector<std::pair<std::string, Matrix>>;

// Two layers of Llama in which the matrices go through all the stored types, as in files quantised tensor by tensor.
Tensors mixedTensors(RandomWeights& random) {
  size_t next = 0;
  const auto matrix = [&](int rows) {
    return random.matrix(rows, kWidth, static_cast<DType>(next++ % kDTypes.size()));
  };
  const auto gain = [&] { return random.fromValues(random.vector(kWidth, 0.2F, 1), kWidth); };
  Tensors tensors = {{"output_norm", gain()}};
  for (const std::string layer : {"blk.0.", "blk.1."}) {
    for (const char* name : {"attn_norm", "ffn_norm"}) tensors.emplace_back(layer + name, gain());
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}) {
      tensors.emplace_back(layer + name, matrix(kWidth));
    }
  }
  for (const char* name : {"token_embd", "output"}) tensors.emplace_back(name, matrix(kVocabulary));
  return tensors;
}

std::vector<float> logitsOf(const Tensors& tensors) {
  GgufMetadata metadata;
  metadata.setString("general.architecture", "llama");
  for (const auto& [key, value] : {std::pair{"block_count", 2},
                                   {"context_length", 16},
                                   {"embedding_length", kWidth},
                                   {"feed_forward_length", kWidth},
                                   {"attention.head_count", 4}}) {
    metadata.setUint32(std::string("llama.") + key, value);
  }
  metadata.setFloat("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  std::vector<GgufTensorInfo> infos;
  for (const auto& [name, matrix] : tensors) {
    infos.push_back(
        {name + ".weight", matrix.type(), matrix.rows() == 1 ? std::vector{matrix.cols()} : matrix.tensor().shape});
  }
  const TempDir folder;
  GgufWriter writer(folder.path() / "model.gguf", metadata, infos);
  for (const auto& [name, matrix] : tensors) writer.write(matrix.tensor().bytes);
  writer.commit();

  const Program program = buildModel(openCheckpoint(folder.path() / "model.gguf"), Precision::kStored).program;
  const StepLimits limits{5, 1, 1, 16, 16, {1}, KvType::kF32};
  const std::array pages = {PageId{0}};
  const std::array tables = {std::span<const PageId>(pages)};
  StepInputs inputs(program, limits);
  inputs.add(std::array{3, 17, 39, 0, 8}, 0, {tables}, 1);
  const auto executable = makeCpuBackend({})->bind(program, limits);
  const std::span<const float> logits = executable->step(inputs)[0];
  return {logits.begin(), logits.end()};
}

// The decoding itself is checked against the gguf package, and fp32 models against transformers.
TEST(MixedGguf, RunsAsItsDecodedWeightsDo) {
  RandomWeights random;
  Tensors tensors = mixedTensors(random);
  const std::vector<float> mixed = logitsOf(tensors);
  for (auto& [name, matrix] : tensors) matrix = random.fromValues(matrix.readAll(), kWidth);
  const std::vector<float> decoded = logitsOf(tensors);
  const auto [lowest, highest] = std::ranges::minmax(decoded);
  ASSERT_GT(highest - lowest, 1);
  // Activations at 8 bits are all that differs.
  for (int id = 0; id < kVocabulary; ++id) EXPECT_NEAR(mixed[id], decoded[id], 0.02 * (highest - lowest));
}

}  // namespace
}  // namespace reprise::testing
