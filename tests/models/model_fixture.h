#pragma once

#include <deque>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/checkpoint.h"
#include "models/model.h"
#include "program/backend.h"

namespace reprise::testing {

// The bar for log-probabilities, with stored weights and fp32 state.
inline constexpr float kTolerance = 1e-3F;

// One config of a tiny model in tests/fixtures/models.
struct Case {
  std::string family;
  std::string name = "main";

  std::filesystem::path referenceFolder() const;
  // The family's weights under this config.
  Checkpoint open() const;
  // As llama.cpp's converter wrote it, for the cases in convertedCases().
  Checkpoint openGguf() const;
  int64_t parameters() const;
};

std::vector<Case> allCases();
std::vector<Case> mainCases();
std::vector<Case> convertedCases();

inline Program programOf(const Checkpoint& checkpoint) { return buildModel(checkpoint, Precision::kStored).program; }
// For EXPECT_THAT(..., failsWith(...)).
inline auto buildingModel(Checkpoint checkpoint) {
  return [checkpoint = std::move(checkpoint)] { programOf(checkpoint); };
}

// The model under a config, or a generation config, with these top-level keys replaced.
Checkpoint withConfig(Checkpoint checkpoint, std::string_view changes);
Checkpoint withGenerationConfig(Checkpoint checkpoint, std::string_view json);
Checkpoint withoutKey(Checkpoint checkpoint, const std::string& key);
Checkpoint withGgufKey(Checkpoint checkpoint, std::string_view key, uint32_t value);
// With `to` in place of `from` at the start of the tensors' names.
Checkpoint renamed(Checkpoint checkpoint, std::string_view from, std::string_view to);

inline auto buildingWith(const std::string& family, std::string_view changes) {
  return buildingModel(withConfig(Case{family}.open(), changes));
}

double logSumExp(std::span<const float> logits);

// The largest distance of the model's log-probabilities from those of transformers.
float errorAgainst(const Case& expected, const Checkpoint& checkpoint, const Backend& backend);
float errorAgainst(const Case& expected, const Checkpoint& checkpoint);  // on the reference back end

// Owns the bytes of tensors that a test makes.
class TensorStore {
 public:
  void put(Checkpoint& checkpoint, const std::string& name, std::vector<int64_t> shape, std::span<const float> values,
           DType type = DType::kF32);

 private:
  std::deque<std::vector<std::byte>> bytes_;
};

}  // namespace reprise::testing
