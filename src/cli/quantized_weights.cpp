#include "cli/quantized_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/words.h"
#include "formats/packed_tensor.h"

namespace reprise::cli {
namespace {

struct WeightFate {
  std::string_view format;  // empty for layers that the checkpoint left wide
  std::string_view action;
  std::string_view type;
  int64_t parameters = 0;
};

std::string_view actionOn(const PackedTensor& packed, DType type) {
  if (type == packed.type) return infoOf(type).quantized() ? "kept" : "widened";
  return infoOf(type).codeBits > packed.codes.bits ? "widened" : "rounded";
}

// The largest first.
std::vector<WeightFate> fatesOf(const Program& program) {
  std::vector<WeightFate> fates;
  for (const auto& [source, type] : program.weights) {
    const PackedTensor* packed = source.tensor().packing.get();
    WeightFate fate{.type = infoOf(type).name};
    if (packed != nullptr) fate = {packed->format, actionOn(*packed, type), fate.type};
    auto same = std::ranges::find_if(fates, [&](const WeightFate& other) {
      return other.format == fate.format && other.action == fate.action && other.type == fate.type;
    });
    if (same == fates.end()) same = fates.insert(same, fate);
    same->parameters += source.rows() * source.cols();
  }
  std::ranges::stable_sort(fates, std::greater(), &WeightFate::parameters);
  return fates;
}

}  // namespace

std::string describeQuantizedWeights(const Program& program) {
  std::vector<std::string> phrases;
  std::string_view rest;
  for (const auto& [format, action, type, parameters] : fatesOf(program)) {
    if (!format.empty()) {
      phrases.push_back(fmt::format("{} {} {} {}", format, action, action == "kept" ? "as" : "to", type));
    } else if (rest.empty()) {
      rest = type;
    }
  }
  if (!phrases.empty() && !rest.empty()) phrases.push_back(fmt::format("the rest {}", rest));
  return listed(phrases);
}

Json quantizedWeightsToJson(const Program& program) {
  Json list = Json::array();
  for (const auto& [format, action, type, parameters] : fatesOf(program)) {
    if (format.empty()) continue;
    list.push_back({{"format", format}, {"action", action}, {"type", type}, {"parameters", parameters}});
  }
  return list;
}

}  // namespace reprise::cli
