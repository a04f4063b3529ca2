#include "models/gguf_export.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "models/family.h"
#include "models/model_fixture.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::testing {
namespace {

using ::testing::ElementsAre;

const Family& familyOf(const Case& model) { return *readConfig(model.open()).family; }

std::vector<Case> exportable(std::vector<Case> cases) {
  std::erase_if(cases, [](const Case& model) { return !familyOf(model).gguf.exports; });
  return cases;
}

class GgufExport : public ::testing::Test {
 protected:
  std::filesystem::path path() const { return folder_.path() / "out.gguf"; }
  bool wroteNothing() const { return std::filesystem::is_empty(folder_.path()); }

  Checkpoint exported(const Checkpoint& checkpoint, Precision precision = Precision::kStored) const {
    exportGguf(checkpoint, precision, path());
    return openCheckpoint(path());
  }

 private:
  TempDir folder_;
};

TEST_F(GgufExport, MatchesTransformersOrNamesTheSettingThatItCannotCarry) {
  const std::map<std::string, std::string> uncarried = {
      {"llama gelu", "activation"},
      {"llama mistral", "sliding_window"},
      {"llama mistral_layer_types", "sliding_window"},
      {"qwen2 sliding", "sliding_window"},
      {"qwen2 layer_types", "sliding_window"},
      {"qwen3 sliding", "sliding_window"},
      {"qwen3 attention_bias", "attention_bias"},
      {"qwen3_moe defaults", "norm_topk_prob"},
      {"qwen3_moe unnormalized", "norm_topk_prob"},
      {"qwen3_moe mlp_only_layers", "mlp_only_layers"},
      {"qwen3_moe sparse_step", "decoder_sparse_step"},
      {"qwen3_moe sliding", "sliding_window"},
      {"gemma3 defaults", "query_pre_attn_scalar"},
      {"gemma3 rope_parameters", "sliding layers"},
      {"gemma3 attention_bias", "attention_bias"},
      {"gemma4 attention_bias", "attention_bias"},
      {"gemma4 rope_factors", "sliding layers"},
      {"gpt2 unscaled", "scale_attn_weights"},
      {"gpt2 scaled_by_layer", "scale_attn_by_inverse_layer_idx"},
  };
  for (const Case& model : exportable(allCases())) {
    const std::string name = model.family + " " + model.name;
    SCOPED_TRACE(name);
    std::filesystem::remove(path());
    if (uncarried.contains(name)) {
      EXPECT_THAT([&] { exported(model.open()); }, failsWith(ErrorKind::kUnsupported, uncarried.at(name)));
      EXPECT_TRUE(wroteNothing());
    } else {
      EXPECT_LT(errorAgainst(model, exported(model.open())), kTolerance);
    }
  }
}

TEST_F(GgufExport, NamesAFamilyThatItCannotWrite) {
  for (const Case& model : mainCases()) {
    const Family& family = familyOf(model);
    if (family.gguf.exports) continue;
    EXPECT_THAT([&] { exported(model.open()); }, failsWith(ErrorKind::kUnsupported, std::string(family.name)));
  }
  EXPECT_TRUE(wroteNothing());
}

TEST_F(GgufExport, RefusesRopeScalingThatOnlyLlamaCarries) {
  const Checkpoint qwen = withConfig(Case{"qwen3"}.open(), R"({"rope_scaling": {"type": "yarn", "beta_fast": 8}})");
  EXPECT_THAT([&] { exported(qwen); }, failsWith(ErrorKind::kUnsupported, "qwen3", "beta_fast"));
}

TEST_F(GgufExport, RefusesAHeadSizeThatQwen2DoesNotCarry) {
  const Checkpoint qwen = withConfig(Case{"qwen3"}.open(), R"({"model_type": "qwen2"})");
  EXPECT_THAT([&] { exported(qwen); }, failsWith(ErrorKind::kUnsupported, "qwen2", "head_dim"));
}

TEST_F(GgufExport, NeedsNoWindowThatCoversTheContext) {
  const Checkpoint mistral = withConfig(Case{"llama", "mistral"}.open(), R"({"sliding_window": 2048})");
  EXPECT_LT(errorAgainst({"llama"}, exported(mistral)), kTolerance);
}

TEST_F(GgufExport, WritesTheTensorsThatLlamaCppsConverterDoes) {
  for (const Case& model : exportable(convertedCases())) {
    const Checkpoint ours = exported(model.open());
    const Checkpoint theirs = model.openGguf();
    EXPECT_EQ(ours.tensors.size(), theirs.tensors.size()) << model.family;
    for (const auto& [name, tensor] : theirs.tensors) {
      SCOPED_TRACE(model.family + " " + name);
      ASSERT_EQ(ours.tensor(name).shape, tensor.shape);
      const auto isClose = [](float left, float right) { return std::abs(left - right) <= 1e-6F * std::abs(right); };
      EXPECT_TRUE(std::ranges::equal(Matrix(ours.tensor(name)).readAll(), Matrix(tensor).readAll(), isClose));
      EXPECT_EQ(ours.tensor(name).type == DType::kF32, tensor.type == DType::kF32);
    }
  }
}

TEST_F(GgufExport, RewritesAGguf) {
  for (const Case& model : exportable(convertedCases())) {
    EXPECT_LT(errorAgainst(model, exported(model.openGguf())), kTolerance) << model.family;
  }
}

TEST_F(GgufExport, HoldsTheWeightsThatLoadingAtItsPrecisionGives) {
  for (const Case& model : exportable(convertedCases())) {
    for (const Precision precision : {Precision::kQ8, Precision::kQ4}) {
      const std::vector<Weight> loaded = buildModel(model.open(), precision).program.weights;
      for (const Checkpoint& source : {model.open(), model.openGguf()}) {
        const std::vector<Weight> read = buildModel(exported(source, precision), Precision::kStored).program.weights;
        ASSERT_EQ(read.size(), loaded.size());
        for (size_t index = 0; index < read.size(); ++index) {
          const auto& [matrix, type] = read[index];
          SCOPED_TRACE(model.family + " " + matrix.tensor().name);
          if (matrix.cols() % infoOf(DType::kQ80).blockSize == 0) {
            ASSERT_EQ(type, infoOf(loaded[index].type).quantized() ? loaded[index].type : DType::kF32);
          } else {
            ASSERT_FALSE(infoOf(type).quantized());
          }
          Matrix::RowScratch left;
          Matrix::RowScratch right;
          for (int64_t row = 0; row < matrix.rows(); ++row) {
            const size_t size = storedBytes(type, matrix.cols());
            ASSERT_EQ(std::memcmp(matrix.rowAs(type, row, left), loaded[index].source.rowAs(type, row, right), size),
                      0);
          }
        }
      }
    }
  }
}

TEST_F(GgufExport, LabelsTheFileAsLlamaCppDoes) {
  EXPECT_EQ(exported(Case{"llama"}.open(), Precision::kQ8).gguf->getInteger("general.file_type"), 7);
  EXPECT_EQ(exported(Case{"gpt2"}.openGguf(), Precision::kQ4).gguf->getInteger("general.file_type"), 2);
}

TEST_F(GgufExport, CarriesTheVocabularyTemplateEndTokensAndSamplingDefaults) {
  const Checkpoint source = withGenerationConfig(
      Case{"qwen3"}.open(), R"({"eos_token_id": [0, 17], "temperature": 0.5, "top_k": 9, "repetition_penalty": 1.25})");
  const Checkpoint result = exported(source, Precision::kQ8);

  const Checkpoint converted = Case{"qwen3", "linear"}.openGguf();
  for (const char* key : {"tokenizer.ggml.merges", "tokenizer.ggml.tokens"}) {
    const auto ours = result.gguf->getStrings(key).value();
    const auto theirs = converted.gguf->getStrings(key).value();
    ASSERT_EQ(ours.size(), theirs.size());
    // The names of the 11 rows of padding are free.
    const size_t named = std::min<size_t>(ours.size(), 300);
    EXPECT_TRUE(std::ranges::equal(std::span(ours).first(named), std::span(theirs).first(named))) << key;
  }
  EXPECT_EQ(result.gguf->getString("tokenizer.chat_template"),
            converted.gguf->getString("tokenizer.chat_template").value());

  const ModelFacts facts = buildModel(result, Precision::kStored).facts;
  EXPECT_THAT(facts.endTokens, ElementsAre(0, 2, 17));
  EXPECT_EQ(facts.sampling.temperature, 0.5F);
  EXPECT_EQ(facts.sampling.topK, 9);
  EXPECT_EQ(facts.sampling.repetitionPenalty, 1.25F);
  EXPECT_EQ(facts.sampling.topP, std::nullopt);
}

TEST_F(GgufExport, CarriesTheTemplateForTools) {
  const TempDir model;
  std::filesystem::copy(Case{"qwen2"}.open().folder, model.path());
  model.write("chat_template.jinja", "{{ messages }}");
  model.write("additional_chat_templates/tool_use.jinja", "{{ tools }}");
  const Checkpoint result = exported(openCheckpoint(model.path()));
  EXPECT_EQ(result.gguf->getString("tokenizer.chat_template"), "{{ messages }}");
  EXPECT_EQ(result.gguf->getString("tokenizer.chat_template.tool_use"), "{{ tools }}");
}

TEST_F(GgufExport, RefusesMoreEndTokensThanItHasKeysFor) {
  const Checkpoint source = withGenerationConfig(Case{"llama"}.open(), R"({"eos_token_id": [0, 1, 2, 3]})");
  EXPECT_THAT([&] { exported(source); }, failsWith(ErrorKind::kUnsupported, "3 end tokens"));
}

TEST_F(GgufExport, ReportsProgressAndTheFilesSize) {
  std::vector<uint64_t> steps;
  uint64_t announced = 0;
  const uint64_t size = exportGguf(Case{"llama"}.open(), Precision::kQ8, path(), [&](uint64_t done, uint64_t total) {
    steps.push_back(done);
    announced = total;
  });
  EXPECT_EQ(size, std::filesystem::file_size(path()));
  ASSERT_GT(steps.size(), 1);
  EXPECT_TRUE(std::ranges::is_sorted(steps));
  EXPECT_EQ(steps.back(), announced);
}

TEST_F(GgufExport, LeavesNoFileWhenAbandoned) {
  const auto abandon = [](uint64_t done, uint64_t total) {
    if (done > total / 2) throw Error(ErrorKind::kIo, "interrupted");
  };
  EXPECT_THAT([&] { exportGguf(Case{"llama"}.open(), Precision::kQ8, path(), abandon); },
              failsWith(ErrorKind::kIo, "interrupted"));
  EXPECT_TRUE(wroteNothing());
}

}  // namespace
}  // namespace reprise::testing
