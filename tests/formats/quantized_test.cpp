#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.h"
#include "base/unaligned.h"
#include "formats/checkpoint.h"
#include "formats/codec.h"
#include "formats/matrix.h"
#include "formats/model_bytes.h"
#include "formats/packed_tensor.h"
#include "formats/safetensors.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::testing {
namespace {

constexpr int kReferenceRowStep = 9;
constexpr const char* kDownWeight = "model.layers.0.mlp.down_proj.weight";

std::filesystem::path quantizedFixture(const std::string& name) { return REPRISE_FIXTURES "/quantized/" + name; }

struct QuantizedCase {
  std::string name;
  std::set<std::string> formats;  // each with the type that products read it as

  friend void PrintTo(const QuantizedCase& self, std::ostream* out) { *out << self.name; }
};

class QuantizedCheckpoint : public ::testing::TestWithParam<QuantizedCase> {};

void expectMakersRows(const Matrix& ours, const Matrix& theirs) {
  ASSERT_EQ(ours.cols(), theirs.cols());
  ASSERT_EQ((ours.rows() - 1) / kReferenceRowStep + 1, theirs.rows());
  // Otherwise one half is rounded: a scale of fp32, a block's minimum, or the widened weight.
  const bool exact = infoOf(ours.type()).quantized() && !infoOf(ours.type()).hasMin &&
                     ours.tensor().packing->scales.type != DType::kF32;
  const Arrangement arrangement = ours.arrangement() == nullptr ? Arrangement() : *ours.arrangement();
  EXPECT_EQ(std::set(arrangement.sources.begin(), arrangement.sources.end()).size(), arrangement.sources.size());
  for (int64_t row = 0; row < theirs.rows(); ++row) {
    const std::vector<float> plain = theirs.sliceRows(row, 1).readAll();
    std::vector<float> wanted(plain.size());
    for (int col = 0; col < theirs.cols(); ++col) {
      wanted[col] = plain.at(arrangement.sourceOf(col)) / arrangement.scaleOf(col);
    }
    const float peak = std::abs(std::ranges::max(wanted, {}, [](float value) { return std::abs(value); }));
    ASSERT_THAT(ours.sliceRows(row * kReferenceRowStep, 1).readAll(),
                ::testing::Pointwise(::testing::FloatNear(exact ? 0 : peak * 0x1p-11F), wanted))
        << "row " << row * kReferenceRowStep << " as " << infoOf(ours.type()).name;
  }
}

TEST_P(QuantizedCheckpoint, ReadsAsItsMakerDequantisesIt) {
  const std::filesystem::path folder = quantizedFixture(GetParam().name);
  const Checkpoint checkpoint = openCheckpoint(folder);
  TensorMap expected = readSafetensors(folder / "reference/expected.safetensors").tensors;
  expected.erase("main");
  std::set<std::string> formats;
  for (const auto& [name, rows] : expected) {
    SCOPED_TRACE(name);
    const Matrix plain(checkpoint.tensor(name));
    ASSERT_NE(plain.tensor().packing, nullptr);
    EXPECT_EQ(plain.arrangement(), nullptr);
    EXPECT_TRUE(infoOf(plain.type()).inGguf());
    const Matrix kept = plain.forProducts();
    formats.insert(kept.tensor().packing->format + ": " + std::string(infoOf(kept.type()).name));
    expectMakersRows(plain, Matrix(rows));
    expectMakersRows(kept, Matrix(rows));
  }
  EXPECT_EQ(formats, GetParam().formats);
}

INSTANTIATE_TEST_SUITE_P(
    Makers, QuantizedCheckpoint,
    ::testing::ValuesIn(std::vector<QuantizedCase>{
        {"awq", {"AWQ INT4: Q4_1"}},
        {"awq_experts", {"AWQ INT4: Q4_1"}},
        {"gptq", {"GPTQ INT4: Q4_0"}},
        {"gptq_zero_points", {"GPTQ INT4: Q4_1"}},
        {"gptq_v2", {"GPTQ INT4: Q4_1"}},
        {"gptq_act_order", {"GPTQ INT4 with act-order: Q4_0"}},
        {"gptq_mixed", {"GPTQ INT2: Q4_0", "GPTQ INT3: Q4_0", "GPTQ INT4 in groups of 16: F16", "GPTQ INT8: Q8_0"}},
        {"gptq_narrow_zero_points", {"GPTQ INT2: Q4_1", "GPTQ INT3: Q4_1"}},
        {"compressed_int4", {"compressed-tensors INT4: Q4_0"}},
        {"compressed_int8", {"compressed-tensors INT8: Q8_0"}},
        {"compressed_zero_points",
         {"compressed-tensors INT4: Q4_1", "compressed-tensors INT6: Q8_0",
          "compressed-tensors INT8 with zero points: Q8_Z"}},
        {"compressed_act_order", {"compressed-tensors INT4 with act-order: Q4_0"}},
        {"compressed_fp8", {"compressed-tensors FP8: F16"}},
        {"compressed_nvfp4", {"compressed-tensors NVFP4: F16"}},
        {"modelopt_int4_awq", {"ModelOpt INT4: Q4_0", "ModelOpt INT4 with pre-quant scales: Q4_0"}},
        {"modelopt_int8", {"ModelOpt INT8: Q8_0"}},
        {"modelopt_int8_sq", {"ModelOpt INT8 with pre-quant scales: Q8_0"}},
        {"modelopt_fp8", {"ModelOpt FP8: F16"}},
        {"modelopt_fp8_channels", {"ModelOpt FP8: F16"}},
        {"modelopt_fp8_blocks", {"ModelOpt FP8: F16"}},
        {"modelopt_nvfp4", {"ModelOpt NVFP4: F16"}},
        {"fp8_experts", {"FP8: F16"}}}),
    ::testing::PrintToStringParamName());

// A fixture's copy, whose config and header a test may change.
class EditedQuantized {
 public:
  explicit EditedQuantized(const std::string& name) : config(readJsonObject(quantizedFixture(name) / "config.json")) {
    const std::string file = readFile(quantizedFixture(name) / "model.safetensors", 1 << 20);
    const auto length = loadUnaligned<uint64_t>(file.data());
    header = Json::parse(file.substr(sizeof length, length));
    data = file.substr(sizeof length + length);
  }

  Json& settings() { return config["quantization_config"]; }
  Json& part(const std::string& suffix) { return header.at("model.layers.0.mlp.down_proj." + suffix); }
  void rename(const std::string& suffix, const std::string& name) {
    const Json entry = part(suffix);
    header.erase("model.layers.0.mlp.down_proj." + suffix);
    header[name] = entry;
  }

  Checkpoint open() const {
    folder.write("config.json", config.dump());
    folder.write("model.safetensors", sized(header.dump()) + data);
    return openCheckpoint(folder.path());
  }
  auto opening() const {
    return [this] { open(); };
  }

  TempDir folder;
  Json config;
  Json header;
  std::string data;
};

std::vector<float> downOf(const Checkpoint& checkpoint) { return Matrix(checkpoint.tensor(kDownWeight)).readAll(); }

TEST(Quantized, SlicesAndBlocksHoldTheWholeMatrixsValues) {
  for (const char* name : {"awq", "gptq_act_order", "compressed_int8"}) {
    const Matrix whole(openCheckpoint(quantizedFixture(name)).tensor(kDownWeight));
    const std::vector<float> all = whole.readAll();
    const Matrix part = whole.sliceRows(5, 3).sliceColumns(32, 64);
    Matrix::RowScratch scratch;
    std::vector<float> row(64);
    decodeRow(part.type(), part.rowAs(part.type(), 2, scratch), row);
    EXPECT_THAT(row, ::testing::ElementsAreArray(&all[7 * whole.cols() + 32], 64)) << name;
  }
}

TEST(Quantized, ViewsKeepTheirRowsForProducts) {
  const Matrix whole(openCheckpoint(quantizedFixture("gptq_act_order")).tensor(kDownWeight));
  const auto view = [](const Matrix& matrix) { return matrix.sliceRows(8, 16).withPairsAdjacent(8); };
  EXPECT_EQ(view(whole).forProducts().readAll(), view(whole.forProducts()).readAll());
  EXPECT_NE(whole.forProducts().describeView(), whole.describeView());
  EXPECT_EQ(whole.sliceColumns(32, 64).forProducts().type(), DType::kF16);
}

TEST(Quantized, WidensWhatNoArrangementFits) {
  const auto expectWidened = [](const EditedQuantized& copy, const char* format) {
    const Matrix matrix = Matrix(copy.open().tensor(kDownWeight)).forProducts();
    EXPECT_EQ(matrix.type(), DType::kF16);
    EXPECT_EQ(matrix.arrangement(), nullptr);
    EXPECT_EQ(matrix.tensor().packing->format, format);
  };
  EditedQuantized uneven("gptq_act_order");
  uneven.data[uneven.part("g_idx")["data_offsets"][0].get<size_t>()] ^= 1;
  expectWidened(uneven, "GPTQ INT4 in uneven groups");
  EditedQuantized zeroed("modelopt_int8_sq");
  storeUnaligned(&zeroed.data[zeroed.part("pre_quant_scale")["data_offsets"][0].get<size_t>()], 0.0F);
  expectWidened(zeroed, "ModelOpt INT8 with pre-quant scales that have no inverse");
}

TEST(Quantized, FindsItsSettingsWhereverTheyWerePublished) {
  const std::vector<float> wanted = downOf(openCheckpoint(quantizedFixture("gptq_v2")));
  EditedQuantized copy("gptq_v2");
  Json settings = copy.settings();
  copy.config.erase("quantization_config");
  copy.config["text_config"] = {{"quantization_config", settings}};
  EXPECT_EQ(downOf(copy.open()), wanted);

  copy.config.erase("text_config");
  settings.erase("quant_method");
  copy.folder.write("quantize_config.json", settings.dump());
  EXPECT_EQ(downOf(copy.open()), wanted);
  // Stored state is keyed by the config.
  EXPECT_EQ(copy.open().config->at("quantization_config"), settings);

  EXPECT_EQ(downOf(EditedQuantized("modelopt_int4_awq").open()),
            downOf(openCheckpoint(quantizedFixture("modelopt_int4_awq"))));
}

TEST(Quantized, TakesAShortLastGroupFromTheSettings) {
  EditedQuantized copy("gptq");
  copy.rename("g_idx", "unused");
  EXPECT_EQ(downOf(copy.open()), downOf(openCheckpoint(quantizedFixture("gptq"))));
}

TEST(Quantized, JoinsALayerThatLiesInTwoShards) {
  EditedQuantized copy("awq");
  const std::string scales = "model.layers.0.mlp.down_proj.scales";
  copy.folder.write("config.json", copy.config.dump());
  copy.folder.write("b.safetensors", sized(Json{{scales, copy.part("scales")}}.dump()) + copy.data);
  copy.header.erase(scales);
  copy.folder.write("a.safetensors", sized(copy.header.dump()) + copy.data);
  const Json shards = {{scales, "b.safetensors"}, {"model.layers.0.mlp.down_proj.qweight", "a.safetensors"}};
  copy.folder.write("model.safetensors.index.json", Json{{"weight_map", shards}}.dump());
  EXPECT_EQ(downOf(openCheckpoint(copy.folder.path())), downOf(openCheckpoint(quantizedFixture("awq"))));
}

// Repacked weights are kept on disk under their view.
TEST(Quantized, OtherSettingsGiveAnotherView) {
  EditedQuantized copy("gptq_zero_points");
  const std::string first = Matrix(copy.open().tensor(kDownWeight)).describeView();
  copy.settings()["checkpoint_format"] = "gptq_v2";
  copy.folder.write("config.json", copy.config.dump());
  EXPECT_NE(Matrix(openCheckpoint(copy.folder.path()).tensor(kDownWeight)).describeView(), first);
}

TEST(Quantized, RefusesOtherFormatsByName) {
  const std::array<const char*, 3> cases[] = {
      {"awq", R"({"quant_method": "bitsandbytes"})", "bitsandbytes"},
      {"awq", R"({"quant_method": null})", "quant_method is missing"},
      {"awq", R"({"version": "gemv"})", "gemv"},
      {"awq", R"({"bits": 3})", "bits is 3"},
      {"gptq", R"({"checkpoint_format": "marlin"})", "marlin"},
      {"gptq", R"({"pack_dtype": "int16"})", "int16"},
      {"gptq", R"({"rotation": "hadamard"})", "hadamard"},
      {"compressed_int4", R"({"format": "marlin-24"})", "marlin-24"},
      {"compressed_int4", R"({"config_groups": {"group_0": {"format": "mxfp4-pack-quantized"}}})", "mxfp4"},
      {"compressed_int8", R"({"sparsity_config": {"format": "sparse-24-bitmask"}})", "sparse-24-bitmask"},
      {"compressed_int4", R"({"transform_config": {"config_groups": {"v": {"apply": [{"location": "input"}]}}}})",
       "transform_config"},
      {"modelopt_nvfp4", R"({"quant_algo": "NVFP4_SVD"})", "NVFP4_SVD"},
      {"modelopt_fp8", R"({"quantized_layers": {"a": {"quant_algo": "MXFP8"}}})", "MXFP8"}};
  for (const auto& [name, changes, word] : cases) {
    EditedQuantized copy(name);
    copy.settings().merge_patch(Json::parse(changes));
    EXPECT_THAT(copy.opening(), failsWith(ErrorKind::kUnsupported, "config.json", word, "What works", "GGUF"))
        << changes;
  }
}

TEST(Quantized, RefusesTensorsThatItWouldMisread) {
  const auto expectRefused = [](const char* name, const auto& edit, const char* word) {
    EditedQuantized copy(name);
    edit(copy);
    EXPECT_THAT(copy.opening(), ::testing::ThrowsMessage<Error>(::testing::HasSubstr(word))) << name;
  };
  const auto reshape = [](const char* suffix, const Json& shape) {
    return [=](EditedQuantized& copy) { copy.part(suffix)["shape"] = shape; };
  };
  const auto rename = [](const char* suffix, const char* name) {
    return [=](EditedQuantized& copy) { copy.rename(suffix, name); };
  };
  expectRefused("awq", reshape("qweight", {128, 9}), "does not fit its bytes");
  expectRefused("awq", reshape("qzeros", {1, 16}), "should be I32 of [2, 8]");
  expectRefused("awq", rename("scales", "other"), "without its tensor model.layers.0.mlp.down_proj.scales");
  expectRefused("awq", rename("scales", "model.layers.0.mlp.act.scales"), "activation function");
  expectRefused("modelopt_fp8_blocks", reshape("weight_scale", {8}), "each row or each block");
  expectRefused("modelopt_int4_awq", rename("pre_quant_scale", "model.embed_tokens.pre_quant_scale"), "unquantised");
  expectRefused("compressed_nvfp4", rename("weight_global_scale", "other"), "weight_global_scale");
  expectRefused(
      "compressed_fp8", [](EditedQuantized& copy) { copy.part("weight")["dtype"] = "F8_E5M2"; }, "F8_E5M2");
  expectRefused(
      "compressed_fp8",
      [](EditedQuantized& copy) {
        copy.part("weight")["shape"] = {2, 32, 128};
        copy.rename("weight", "model.layers.0.mlp.experts.down_proj");
      },
      "experts in one stack");
  expectRefused(
      "gptq", [](EditedQuantized& copy) { copy.data[copy.part("g_idx")["data_offsets"][0].get<size_t>() + 40] = 2; },
      "groups from 0 to 1");
  expectRefused(
      "gptq", [](EditedQuantized& copy) { copy.header["twin.qweight"] = Json(copy.part("qweight")); }, "overlap");
}

}  // namespace
}  // namespace reprise::testing
