// Writes an 8-bit GGUF with a Qwen3 shape and seeded weights, for timing on a machine that has no model and no Python.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <exception>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "formats/codec.h"
#include "formats/gguf_writer.h"

namespace reprise {
namespace {

struct Shape {
  std::string_view name;
  int layers, width, hidden, heads, kvHeads, headDim, vocabulary;
  bool tied;
};

constexpr std::array kShapes = {Shape{"qwen3-0.6b", 28, 1024, 3072, 16, 8, 128, 151936, true},
                                Shape{"qwen3-8b", 36, 4096, 12288, 32, 8, 128, 151936, false},
                                Shape{"miniature", 2, 64, 64, 4, 2, 32, 320, true}};

// The printable ASCII characters, and then unused tokens. A benchmark feeds ids, so that will do.
void addVocabulary(GgufMetadata& metadata, int size) {
  constexpr int32_t kNormal = 1;
  constexpr int32_t kUnused = 5;
  std::vector<std::string> tokens;
  for (char letter = '!'; letter <= '~'; ++letter) tokens.emplace_back(1, letter);
  tokens.emplace_back("ab");
  std::vector<int32_t> types(tokens.size(), kNormal);
  while (std::ssize(tokens) < size) tokens.push_back(fmt::format("[PAD{}]", tokens.size()));
  types.resize(size, kUnused);
  metadata.setString("tokenizer.ggml.model", "gpt2");
  metadata.setString("tokenizer.ggml.pre", "qwen2");
  metadata.setStrings("tokenizer.ggml.tokens", tokens);
  metadata.setInt32s("tokenizer.ggml.token_type", types);
  metadata.setStrings("tokenizer.ggml.merges", std::array<std::string_view, 1>{"a b"});
}

GgufMetadata metadataOf(const Shape& shape) {
  GgufMetadata metadata;
  metadata.setString("general.architecture", "qwen3");
  metadata.setUint32("qwen3.block_count", shape.layers);
  metadata.setUint32("qwen3.context_length", 40960);
  metadata.setUint32("qwen3.embedding_length", shape.width);
  metadata.setUint32("qwen3.feed_forward_length", shape.hidden);
  metadata.setUint32("qwen3.attention.head_count", shape.heads);
  metadata.setUint32("qwen3.attention.head_count_kv", shape.kvHeads);
  metadata.setUint32("qwen3.attention.key_length", shape.headDim);
  metadata.setUint32("qwen3.attention.value_length", shape.headDim);
  metadata.setFloat("qwen3.attention.layer_norm_rms_epsilon", 1e-6F);
  metadata.setFloat("qwen3.rope.freq_base", 1e6F);
  addVocabulary(metadata, shape.vocabulary);
  return metadata;
}

std::vector<GgufTensorInfo> tensorsOf(const Shape& shape) {
  std::vector<GgufTensorInfo> tensors;
  std::string prefix;
  const auto add = [&](const char* name, const std::vector<int64_t>& size) {
    tensors.push_back({prefix + name + ".weight", size.size() == 1 ? DType::kF32 : DType::kQ80, size});
  };
  add("token_embd", {shape.vocabulary, shape.width});
  add("output_norm", {shape.width});
  if (!shape.tied) add("output", {shape.vocabulary, shape.width});
  const int queries = shape.heads * shape.headDim;
  const int keys = shape.kvHeads * shape.headDim;
  for (int layer = 0; layer < shape.layers; ++layer) {
    prefix = fmt::format("blk.{}.", layer);
    for (const char* name : {"attn_norm", "ffn_norm"}) add(name, {shape.width});
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) add(name, {shape.headDim});
    add("attn_q", {queries, shape.width});
    for (const char* name : {"attn_k", "attn_v"}) add(name, {keys, shape.width});
    add("attn_output", {shape.width, queries});
    for (const char* name : {"ffn_gate", "ffn_up"}) add(name, {shape.hidden, shape.width});
    add("ffn_down", {shape.width, shape.hidden});
  }
  return tensors;
}

// Each row of a matrix is some stretch of one long seeded row, so that gigabytes take no longer than the disk does.
void write(const Shape& shape, const char* path) {
  constexpr int kStarts = 1 << 16;
  constexpr DTypeInfo kBlocks = infoOf(DType::kQ80);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every machine must time the same file
  std::vector<float> noise(size_t{kStarts} * kBlocks.blockSize + shape.hidden + shape.heads * shape.headDim);
  for (float& value : noise) value = 0.035F * (static_cast<float>(random() % 2001) / 1000 - 1);
  std::vector<std::byte> stretch(storedBytes(DType::kQ80, std::ssize(noise)));
  encodeRow(DType::kQ80, noise, stretch.data());

  const std::vector<GgufTensorInfo> tensors = tensorsOf(shape);
  GgufWriter writer(path, metadataOf(shape), tensors);
  for (const auto& [name, type, size] : tensors) {
    if (type == DType::kF32) {
      const std::vector<float> ones(size.front(), 1);
      writer.write(std::as_bytes(std::span(ones)));
      continue;
    }
    for (int64_t row = 0; row < size.front(); ++row) {
      writer.write(std::span(stretch).subspan(random() % kStarts * kBlocks.blockBytes, storedBytes(type, size.back())));
    }
  }
  writer.commit();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  using reprise::kShapes;
  const auto* shape = std::ranges::find(kShapes, argc == 3 ? argv[1] : "", &reprise::Shape::name);
  if (shape == kShapes.end()) {
    fmt::print(stderr, "usage: seeded_model qwen3-0.6b|qwen3-8b|miniature OUT.gguf\n");
    return 2;
  }
  try {
    reprise::write(*shape, argv[2]);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
