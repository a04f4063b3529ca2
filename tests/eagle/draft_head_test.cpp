#include "models/draft_head.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "formats/safetensors.h"
#include "models/config.h"
#include "models/model_fixture.h"
#include "support/expect_error.h"
#include "support/random_weights.h"

namespace reprise::testing {
namespace {

using Row = std::vector<float>;
using ::testing::FloatNear;
using ::testing::Pointwise;

std::filesystem::path headFolder(std::string_view name) {
  return std::filesystem::path(REPRISE_FIXTURES) / "heads" / name;
}

Checkpoint openHead(std::string_view name) { return openCheckpoint(headFolder(name)); }

// Runs one sequence through a Program, a few tokens at a time.
class Runner {
 public:
  struct Results {
    std::vector<Row> logits;  // for each output
    std::vector<Row> hidden;
  };

  Runner(const Program& program, const Backend& backend)
      : program_(program),
        limits_{kPage, kPage, 1, kPage, kPage, std::vector<int>(program.pageGroups.size(), 1), KvType::kF32, 1},
        executable_(backend.bind(program, limits_)) {}

  Results run(std::span<const int32_t> tokens, int outputs, std::span<const Row> hidden = {}) {
    const std::array pages = {PageId{0}};
    const std::vector<std::span<const PageId>> tables(program_.pageGroups.size(), pages);
    StepInputs inputs(program_, limits_);
    inputs.add(tokens, length_, {tables, SlotId{0}}, outputs);
    length_ += static_cast<int>(tokens.size());
    for (int row = 0; row < std::ssize(hidden); ++row) {
      std::ranges::copy(hidden[row], inputs.input(InputId{0}, row).begin());
    }
    const Logits logits = executable_->step(inputs);
    Results results;
    for (int row = 0; row < outputs; ++row) results.logits.emplace_back(logits[row].begin(), logits[row].end());
    if (program_.exposed.empty()) return results;
    const ValueRows exposed = executable_->exposed(ExposedId{0});
    for (int row = 0; row < inputs.rowsOf(program_.exposed[0].rows); ++row) {
      results.hidden.emplace_back(exposed[row].begin(), exposed[row].end());
    }
    return results;
  }

 private:
  static constexpr int kPage = 64;

  const Program& program_;
  StepLimits limits_;
  std::unique_ptr<Executable> executable_;
  int length_ = 0;
};

void expectDraftsOfSpeculators(std::string_view name, const ModelWithHead& model, const Backend& backend) {
  SCOPED_TRACE(backend.description());
  const Json expected = readJsonFile(headFolder(name) / "expected.json");
  std::vector<int32_t> tokens = expected.at("prompt");
  const int count = static_cast<int>(tokens.size());
  const std::vector<Row> hidden = Runner(model.target.program, backend).run(tokens, 1).hidden;
  tokens.push_back(expected.at("sampled"));

  Runner head(model.head.program, backend);
  Runner::Results results = head.run(std::span(tokens).subspan(1), count, hidden);
  std::vector<Row> logits;
  for (const size_t row : expected.at("rows")) logits.push_back(results.logits[row]);
  std::vector<int32_t> chain;
  while (true) {
    chain.push_back(model.head.targetTokens.at(std::ranges::max_element(logits.back()) - logits.back().begin()));
    if (chain.size() == expected.at("chain").size()) break;
    results = head.run(std::span(chain).last(1), 1, std::span(results.hidden).last(1));
    logits.push_back(results.logits[0]);
  }
  EXPECT_EQ(chain, expected.at("chain").get<std::vector<int32_t>>());

  const Matrix wanted(readSafetensors(headFolder(name) / "expected.safetensors").tensors.at("logits"));
  ASSERT_EQ(wanted.rows(), std::ssize(logits));
  Row values(wanted.cols());
  for (int row = 0; row < wanted.rows(); ++row) {
    wanted.readRow(row, values);
    EXPECT_THAT(logits[row], Pointwise(FloatNear(kTolerance), values)) << "row " << row;
  }
}

void expectDraftsOfSpeculators(std::string_view name, const ModelWithHead& model) {
  expectDraftsOfSpeculators(name, model, *makeReferenceBackend());
  expectDraftsOfSpeculators(name, model, *makeCpuBackend({.threads = 1}));
  EXPECT_EQ(model.head.program.pageGroups, std::vector{Reach{}});
  EXPECT_TRUE(model.head.program.recurrent.empty());
}

constexpr std::array<int32_t, 11> kTokens = {5, 250, 17, 99, 3, 42, 42, 180, 7, 61, 299};

void expectSameLogits(const Checkpoint& target, const ModelWithHead& tapped, Precision precision) {
  const auto backend = makeCpuBackend({.threads = 1});
  const Model plain = buildModel(target, precision);
  EXPECT_EQ(Runner(tapped.target.program, *backend).run(kTokens, 3).logits,
            Runner(plain.program, *backend).run(kTokens, 3).logits);
  EXPECT_EQ(tapped.target.facts.parameters, plain.facts.parameters);
  EXPECT_EQ(tapped.target.program[tapped.target.program.logits].rows, Rows::kOutputs);
}

std::string nameOf(const ::testing::TestParamInfo<const char*>& info) { return info.param; }

using EagleLayout = ::testing::TestWithParam<const char*>;
INSTANTIATE_TEST_SUITE_P(, EagleLayout,
                         ::testing::Values("eagle_speculators", "eagle_original", "eagle_deep", "eagle_window"),
                         nameOf);

TEST_P(EagleLayout, DraftsAsSpeculatorsDoes) {
  const std::string folder = readJsonFile(headFolder(GetParam()) / "expected.json").at("target");
  const Checkpoint target = openCheckpoint(std::filesystem::path(REPRISE_FIXTURES) / folder);
  const Checkpoint head = openHead(GetParam());
  EXPECT_TRUE(isEagleHead(head));
  EXPECT_FALSE(isEagleHead(target));
  expectDraftsOfSpeculators(GetParam(), buildWithEagleHead(target, head, Precision::kStored));
}

using MtpHead = ::testing::TestWithParam<const char*>;
INSTANTIATE_TEST_SUITE_P(, MtpHead, ::testing::Values("mtp_dense", "mtp_experts"), nameOf);

TEST_P(MtpHead, DraftsAsSpeculatorsDoes) {
  expectDraftsOfSpeculators(GetParam(), buildWithMtpHead(openHead(GetParam()), Precision::kStored));
}

TEST_P(MtpHead, LeavesTheBitsOfTheTargetsLogits) {
  const Checkpoint target = openHead(GetParam());
  for (const Precision precision : {Precision::kStored, Precision::kQ8, Precision::kQ4}) {
    expectSameLogits(target, buildWithMtpHead(target, precision), precision);
  }
}

TEST(MtpInGguf, DraftsAsSpeculatorsDoes) {
  expectDraftsOfSpeculators("mtp_experts", buildWithMtpHead(openHead("mtp_experts/model.gguf"), Precision::kStored));
}

TEST(MtpErrors, SayWhyAModelHasNoHead) {
  const auto build = [](const Checkpoint& target) { return [=] { buildWithMtpHead(target, Precision::kQ8); }; };
  EXPECT_THAT(build(Case{"llama"}.open()), failsWith(ErrorKind::kUnsupported, "Llama", "Qwen3.5", "ngram"));
  EXPECT_THAT(build(Case{"qwen3_5"}.open()), failsWith(ErrorKind::kInvalidInput, "no MTP head", "mtp.*"));
  EXPECT_THAT(build(Case{"qwen3_5"}.openGguf()), failsWith(ErrorKind::kInvalidInput, "no MTP head", "nextn"));
}

// The original layout's head, with a fusion of random weights that fits `target`.
Checkpoint headFor(const Config& target, const std::vector<int>& taps, TensorStore& store) {
  constexpr int kWidth = 96;
  const Json changes = {{"vocab_size", target.vocabulary},
                        {"target_hidden_size", target.width},
                        {"eagle_aux_hidden_state_layer_ids", taps}};
  Checkpoint head = withConfig(openHead("eagle_original"), changes.dump());
  RandomWeights random;
  const int64_t inputs = std::ssize(taps) * target.width;
  store.put(head, "fc.weight", {kWidth, inputs}, random.vector(kWidth * inputs));
  store.put(head, "embed_tokens.weight", {target.vocabulary, kWidth},
            random.vector(size_t{kWidth} * target.vocabulary));
  return head;
}

using EagleTarget = ::testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(, EagleTarget, ::testing::ValuesIn(mainCases()),
                         [](const auto& test) { return test.param.family; });

TEST_P(EagleTarget, KeepsTheBitsOfItsLogits) {
  const Checkpoint target = GetParam().open();
  const Config config = readConfig(target);
  TensorStore store;
  const Checkpoint head = headFor(config, {0, 1, static_cast<int>(config.layers.size())}, store);
  for (const Precision precision : {Precision::kStored, Precision::kQ8}) {
    expectSameLogits(target, buildWithEagleHead(target, head, precision), precision);
  }
}

TEST(EagleTaps, DefaultToTheThirdTheMiddleAndTheThirdLastLayer) {
  Checkpoint target = withConfig(Case{"llama"}.open(), R"({"num_hidden_layers": 9})");
  for (int layer = 2; layer < 9; ++layer) {
    target.tensors.merge(
        renamed(Case{"llama"}.open(), "model.layers.1.", fmt::format("model.layers.{}.", layer)).tensors);
  }
  const auto hiddenWith = [&](std::string_view ids) {
    const Checkpoint head =
        withConfig(openHead("eagle_speculators"), fmt::format(R"({{"eagle_aux_hidden_state_layer_ids": {}}})", ids));
    const ModelWithHead model = buildWithEagleHead(target, head, Precision::kStored);
    return Runner(model.target.program, *makeCpuBackend({.threads = 1})).run(kTokens, 1).hidden;
  };
  const std::vector<Row> byDefault = hiddenWith("null");
  EXPECT_EQ(byDefault, hiddenWith("[2, 4, 6]"));
  EXPECT_EQ(byDefault, hiddenWith("[6, 2, 4]"));
  EXPECT_NE(byDefault, hiddenWith("[2, 4, 7]"));
}

auto building(const Checkpoint& head, const std::string& family = "gemma3") {
  return [=] { buildWithEagleHead(Case{family}.open(), head, Precision::kQ8); };
}

Checkpoint original(std::string_view changes = "{}") { return withConfig(openHead("eagle_original"), changes); }

TEST(EagleErrors, NameWhatDoesNotFitTheTarget) {
  const auto misfit = [](auto... words) { return failsWith(ErrorKind::kInvalidInput, "does not fit", words...); };
  EXPECT_THAT(building(original(), "qwen3"), misfit("vocab_size", "is 300", "311 tokens"));
  EXPECT_THAT(building(original(R"({"hidden_size": 192})")), misfit("hidden_size", "is 192", "96 channels"));
  EXPECT_THAT(building(original(R"({"target_hidden_size": 64})")), misfit("target_hidden_size", "is 64"));
  EXPECT_THAT(building(original(), "llama"), misfit("eagle_config.eagle_aux_hidden_state_layer_ids", "[0, 2, 3]"));
  EXPECT_THAT(building(withoutKey(original(), "eagle_config"), "llama"), misfit("defaults to [-1, 1, 2]"));
  for (const char* ids : {"[1, 1, 2]", "[-1, 1, 2]", "[1, 2, 7]"}) {
    EXPECT_THAT(building(original(fmt::format(R"({{"eagle_aux_hidden_state_layer_ids": {}}})", ids))), misfit(ids));
  }
  EXPECT_THAT(building(original(R"({"eagle_aux_hidden_state_layer_ids": [1, 2]})")),
              failsWith(ErrorKind::kInvalidInput, "fc.weight", "[96, 288]", "[96, 192]"));
}

TEST(EagleErrors, RefuseAMapOfTokensThatIsMissingOrLeadsOutside) {
  Checkpoint head = original();
  std::vector<int32_t> offsets(70);
  head.integerLists["d2t"] = {sizeof(int32_t), std::as_bytes(std::span(offsets))};
  offsets[69] = 230;
  EXPECT_EQ(buildWithEagleHead(Case{"gemma3"}.open(), head, Precision::kQ8).head.targetTokens.back(), 299);
  for (const int32_t offset : {231, -70, INT32_MAX}) {
    offsets[69] = offset;
    EXPECT_THAT(building(head), failsWith(ErrorKind::kInvalidInput, "entry 69 of d2t", "300 tokens"));
  }
  head.integerLists.clear();
  EXPECT_THAT(building(head), failsWith(ErrorKind::kInvalidInput, "no d2t"));
  EXPECT_THAT(building(original(R"({"draft_vocab_size": 71})")), failsWith(ErrorKind::kInvalidInput, "71", "no d2t"));
}

TEST(EagleErrors, NameTheFeatureThatIsMissing) {
  const auto lacks = [](auto... words) { return failsWith(ErrorKind::kUnsupported, words...); };
  EXPECT_THAT(building(original(R"({"speculators_model_type": "dflash"})")), lacks("dflash", "eagle3"));
  EXPECT_THAT(building(original(R"({"model_type": "llama4_text"})")), lacks("llama4_text", "llama, qwen3"));
  EXPECT_THAT(building(original(R"({"partial_rotary_factor": 0.25})")), lacks("partial_rotary_factor"));
  EXPECT_THAT(building(original(R"({"eagle_config": {"use_aux_hidden_state": false}})")),
              lacks("use_aux_hidden_state"));
  Checkpoint older = original();
  older.tensors.erase("midlayer.hidden_norm.weight");
  EXPECT_THAT(building(older), lacks("EAGLE-1 and 2"));
  EXPECT_THAT(building(withConfig(openHead("eagle_deep"), R"({"fc_norm": false})")), lacks("fc_norm.0.weight"));
}

TEST(EagleErrors, SayThatAHeadIsNoModel) {
  for (const char* name : {"eagle_original", "eagle_speculators"}) {
    EXPECT_THAT([&] { buildModel(openHead(name), Precision::kQ8); },
                failsWith(ErrorKind::kInvalidInput, "is a draft head"));
  }
}

}  // namespace
}  // namespace reprise::testing
