#include "formats/quantization_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <span>

#include "base/ascii.h"
#include "base/error.h"
#include "base/files.h"
#include "base/utf8.h"
#include "base/words.h"
#include "formats/json_field.h"

namespace reprise {
namespace {

using Maker = QuantizationSettings::Maker;

constexpr const char* kQuantizationKey = "quantization_config";
constexpr auto kQuantMethods =
    std::to_array<std::string_view>({"awq", "gptq", "compressed-tensors", "modelopt", "fp8"});
constexpr auto kGptqFormats = std::to_array<std::string_view>({"gptq", "gptq_v2"});
constexpr auto kCompressedFormats =
    std::to_array<std::string_view>({"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                                     "nvfp4-pack-quantized", "mixed-precision", "dense"});
constexpr auto kModelOptAlgorithms = std::to_array<std::string_view>(
    {"W4A16_AWQ", "W4A8_AWQ", "W8A16", "W8A8_SQ_PER_CHANNEL", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "NVFP4",
     "NVFP4_AWQ", "W4A16_NVFP4", "MIXED_PRECISION"});

[[noreturn]] void refuseQuantization(const JsonField& field, std::string_view supported) {
  fail(ErrorKind::kUnsupported,
       "{} is {}, which is not supported. What works: {}. Use such a checkpoint, the unquantised model, or a GGUF.",
       field.path(), field.given() ? printable(field.dump()) : "missing", supported);
}

// The choice's index, whatever its case. An absent field takes the first.
size_t chooseAmong(const JsonField& field, std::span<const std::string_view> choices) {
  if (!field.given()) return 0;
  const auto found = std::ranges::find(choices, lowerCase(field.as<std::string>()), lowerCase);
  if (found == choices.end()) refuseQuantization(field, listed(choices));
  return found - choices.begin();
}

void requireChoice(const JsonField& field, std::string_view only) { chooseAmong(field, {&only, 1}); }

void noteBlockSizes(const JsonField& field, QuantizationSettings& settings) {
  for (const JsonField& item : field.isList() ? field.items() : std::vector{field}) {
    if (const int32_t size = item.get<int32_t>().value_or(0); size > 0) settings.blockSizes.insert(size);
  }
}

void checkAwq(const JsonField& field) {
  for (const char* key : {"version", "checkpoint_format", "format"}) requireChoice(field[key], "gemm");
  if (field["backend"].is("llm-awq")) refuseQuantization(field["backend"], "autoawq");
  if (field["bits"].get<int32_t>().value_or(4) != 4) refuseQuantization(field["bits"], "4");
}

void readGptq(const JsonField& field, QuantizationSettings& settings) {
  const JsonField format = field[field["checkpoint_format"].given() ? "checkpoint_format" : "format"];
  settings.zerosAreOneLess = chooseAmong(format, kGptqFormats) == 0;
  requireChoice(field["pack_dtype"], "int32");
  if (field["is_marlin_format"].get<bool>().value_or(false)) refuseQuantization(field["is_marlin_format"], "false");
}

void readCompressed(const JsonField& field, QuantizationSettings& settings) {
  chooseAmong(field["format"], kCompressedFormats);
  requireChoice(field["sparsity_config"]["format"], "dense");
  for (const auto& [name, group] : field["config_groups"].members()) {
    chooseAmong(group["format"], kCompressedFormats);
    noteBlockSizes(group["weights"]["group_size"], settings);
    noteBlockSizes(group["weights"]["block_structure"], settings);
  }
  // A rotation of the weights alone is already in them. Any other would have to run with the model.
  for (const auto& [name, group] : field["transform_config"]["config_groups"].members()) {
    for (const JsonField& use : group["apply"].items()) {
      chooseAmong(use["location"], std::to_array<std::string_view>({"weight_input", "weight_output"}));
    }
  }
}

void readModelOpt(const JsonField& field, QuantizationSettings& settings) {
  std::vector<JsonField> layers = {field};
  for (const auto& [name, layer] : field["quantized_layers"].members()) layers.push_back(layer);
  for (const JsonField& layer : layers) {
    chooseAmong(layer["quant_algo"], kModelOptAlgorithms);
    noteBlockSizes(layer["group_size"], settings);
  }
  for (const auto& [name, group] : field["config_groups"].members()) {
    noteBlockSizes(group["weights"]["group_size"], settings);
  }
}

QuantizationSettings settingsOfMaker(const JsonField& field, std::optional<Maker> implied) {
  const JsonField method = field["quant_method"];
  if (field["producer"]["name"].is("modelopt")) implied = Maker::kModelOpt;
  if (!method.given() && !implied) refuseQuantization(method, listed(kQuantMethods));
  QuantizationSettings settings{method.given() ? static_cast<Maker>(chooseAmong(method, kQuantMethods)) : *implied};
  if (field["rotation"].given()) refuseQuantization(field["rotation"], "no rotation");
  noteBlockSizes(field["group_size"], settings);
  noteBlockSizes(field["weight_block_size"], settings);
  if (settings.maker == Maker::kAwq) checkAwq(field);
  if (settings.maker == Maker::kGptq) readGptq(field, settings);
  if (settings.maker == Maker::kCompressedTensors) readCompressed(field, settings);
  if (settings.maker == Maker::kModelOpt) readModelOpt(field, settings);
  return settings;
}

QuantizationSettings settingsIn(const std::filesystem::path& file, const JsonField& field,
                                std::optional<Maker> implied = {}) {
  try {
    return settingsOfMaker(field, implied);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", file.string(), error.what());
  }
}

// The first key is transformers', the second that of early compressed-tensors, and the third MLX's.
std::optional<JsonField> findQuantization(const JsonField& config) {
  for (const JsonField& holder : {config, config["text_config"]}) {
    if (!holder.isObject()) continue;
    for (const char* key : {kQuantizationKey, "compression_config", "quantization"}) {
      if (holder[key].isObject() && !holder[key].json().empty()) return holder[key];
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<QuantizationSettings> readQuantizationSettings(Json& config, const std::filesystem::path& folder) {
  // ModelOpt's own file says more than its summary in the config.
  if (const auto file = folder / "hf_quant_config.json"; isPresent(file)) {
    const Json& whole = config[kQuantizationKey] = readJsonObject(file);
    return settingsIn(file, JsonField(whole)["quantization"], Maker::kModelOpt);
  }
  if (const auto field = findQuantization(JsonField(config))) return settingsIn(folder / "config.json", *field);
  if (const auto file = folder / "quantize_config.json"; isPresent(file)) {
    return settingsIn(file, JsonField(config[kQuantizationKey] = readJsonObject(file)), Maker::kGptq);
  }
  return std::nullopt;
}

}  // namespace reprise
