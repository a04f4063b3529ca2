#include "models/model_fixture.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "backends/reference/reference_backend.h"
#include "formats/codec.h"
#include "formats/safetensors.h"

namespace reprise::testing {
namespace {

std::filesystem::path modelFixtures() { return std::filesystem::path(REPRISE_FIXTURES) / "models"; }

std::filesystem::path ggufOf(const Case& model) { return model.referenceFolder() / (model.name + ".gguf"); }

}  // namespace

double logSumExp(std::span<const float> logits) {
  const double largest = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

std::filesystem::path Case::referenceFolder() const { return modelFixtures() / "reference" / family; }

Checkpoint Case::open() const {
  Checkpoint checkpoint = openCheckpoint(modelFixtures() / family);
  if (name != "main") {
    checkpoint.config = std::make_shared<const Json>(readJsonFile(referenceFolder() / "configs.json").at(name));
  }
  return checkpoint;
}

Checkpoint Case::openGguf() const { return openCheckpoint(ggufOf(*this)); }

int64_t Case::parameters() const { return readJsonFile(referenceFolder() / "expected.json").at("parameters").at(name); }

std::vector<Case> mainCases() {
  std::vector<Case> cases;
  for (const auto& entry : std::filesystem::directory_iterator(modelFixtures())) {
    if (std::filesystem::exists(entry.path() / "config.json")) cases.push_back({entry.path().filename().string()});
  }
  std::ranges::sort(cases, {}, &Case::family);
  return cases;
}

std::vector<Case> allCases() {
  std::vector<Case> cases;
  for (const Case& main : mainCases()) {
    const Json configs = readJsonFile(main.referenceFolder() / "configs.json");
    for (const auto& entry : configs.items()) cases.push_back({main.family, entry.key()});
  }
  return cases;
}

std::vector<Case> convertedCases() {
  std::vector<Case> cases = allCases();
  std::erase_if(cases, [](const Case& model) { return !std::filesystem::exists(ggufOf(model)); });
  return cases;
}

Checkpoint withConfig(Checkpoint checkpoint, std::string_view changes) {
  Json config = *checkpoint.config;
  config.update(parseJson(changes, "the test"));
  checkpoint.config = std::make_shared<const Json>(std::move(config));
  return checkpoint;
}

Checkpoint withGenerationConfig(Checkpoint checkpoint, std::string_view json) {
  checkpoint.generationConfig = std::make_shared<const Json>(parseJson(json, "the test"));
  return checkpoint;
}

Checkpoint withoutKey(Checkpoint checkpoint, const std::string& key) {
  Json config = *checkpoint.config;
  config.erase(key);
  checkpoint.config = std::make_shared<const Json>(std::move(config));
  return checkpoint;
}

Checkpoint withGgufKey(Checkpoint checkpoint, std::string_view key, uint32_t value) {
  checkpoint.gguf->setUint32(key, value);
  return checkpoint;
}

Checkpoint renamed(Checkpoint checkpoint, std::string_view from, std::string_view to) {
  TensorMap tensors;
  for (auto [name, tensor] : checkpoint.tensors) {
    if (name.starts_with(from)) tensor.name.replace(0, from.size(), to);
    tensors[tensor.name] = tensor;
  }
  checkpoint.tensors = std::move(tensors);
  return checkpoint;
}

float errorAgainst(const Case& expected, const Checkpoint& checkpoint, const Backend& backend) {
  const Json probe = readJsonFile(expected.referenceFolder() / "expected.json");
  const std::vector<int32_t> tokens = probe.at("tokens");
  const Safetensors stored = readSafetensors(expected.referenceFolder() / "expected.safetensors");
  const std::vector<float> wanted = Matrix(stored.tensors.at(expected.name)).readAll();

  const int count = static_cast<int>(tokens.size());
  const Program program = buildModel(checkpoint, Precision::kStored).program;
  std::vector<PageId> pages;
  for (int page = 0; page * 64 < count; ++page) pages.push_back(static_cast<PageId>(page));
  const std::vector<std::span<const PageId>> tables(program.pageGroups.size(), pages);
  const StepLimits limits{count,        count, 1, count, 64, std::vector<int>(tables.size(), std::ssize(pages)),
                          KvType::kF32, 1};
  const auto executable = backend.bind(program, limits);
  StepInputs inputs(program, limits);
  inputs.add(tokens, 0, {tables, SlotId{0}}, count);
  const Logits logits = executable->step(inputs);

  float largest = 0;
  size_t next = 0;
  for (const int row : probe.at("rows")) {
    const double normalizer = logSumExp(logits[row]);
    for (const size_t id : probe.at("ids")) {
      const auto error = static_cast<float>(std::abs(logits[row][id] - normalizer - wanted.at(next++)));
      if (std::isnan(error)) return error;
      largest = std::max(largest, error);
    }
  }
  return largest;
}

float errorAgainst(const Case& expected, const Checkpoint& checkpoint) {
  return errorAgainst(expected, checkpoint, *makeReferenceBackend());
}

void TensorStore::put(Checkpoint& checkpoint, const std::string& name, std::vector<int64_t> shape,
                      std::span<const float> values, DType type) {
  std::vector<std::byte>& bytes = bytes_.emplace_back(storedBytes(type, std::ssize(values)));
  encodeRow(type, values, bytes.data());
  checkpoint.tensors[name] = {name, type, std::move(shape), bytes};
}

}  // namespace reprise::testing
