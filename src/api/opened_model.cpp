#include "api/opened_model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/utf8.h"
#include "base/words.h"
#include "cache/reuse_config.h"
#include "device/sizing.h"
#include "formats/checkpoint.h"
#include "models/vision/vision_encoder.h"
#include "program/passes.h"

namespace reprise {
namespace {

Precision precisionFor(WeightPrecision wanted, const Checkpoint& checkpoint) {
  return wanted == WeightPrecision::kAuto && checkpoint.gguf ? Precision::kStored : precisionOf(wanted);
}

std::vector<int32_t> endTokensOf(const ModelFacts& facts, const SpecialTokens& special) {
  std::vector<int32_t> tokens = facts.endTokens;
  for (const std::optional<int32_t> id : {special.eos, special.eot, special.eom}) {
    if (id && std::ranges::count(tokens, *id) == 0) tokens.push_back(*id);
  }
  return tokens;
}

std::map<std::string, AddedAdapter> addAdapters(Model& model, const Checkpoint& checkpoint, const RuntimeConfig& config,
                                                const DownloadCallback& progress) {
  std::map<std::string, AddedAdapter> adapters;
  for (const auto& [name, path] : std::map(config.loraWeightsMap.begin(), config.loraWeightsMap.end())) {
    try {
      adapters[name] = addAdapter(model, checkpoint, resolveModel(path, progress));
    } catch (const Error& error) {
      fail(error.kind(), "the adapter \"{}\": {}", printable(name), error.what());
    }
  }
  return adapters;
}

}  // namespace

AddedAdapter OpenedModel::adapter(const std::string& name) const {
  if (name.empty()) return {kNoAdapter};
  if (const auto found = adapters.find(name); found != adapters.end()) return found->second;
  const std::string known =
      listed(adapters, ", ", [](const auto& one) { return fmt::format("\"{}\"", printable(one.first)); });
  fail(ErrorKind::kNotFound, "lora_name is \"{}\", but {}. Load it with --lora NAME=PATH.", printable(name),
       known.empty() ? "no adapter is loaded" : "the adapters are " + known);
}

std::vector<std::string> OpenedModel::adapterNames() const {
  const auto names = std::views::keys(adapters);
  return {names.begin(), names.end()};
}

void checkConfig(const RuntimeConfig& config) {
  constexpr int kMaxWindow = 1 << 24;
  for (const auto& [flag, value] : {std::pair("--window", config.window), {"--sink-tokens", config.sinkTokens}}) {
    if (value >= 0 && value <= kMaxWindow) continue;
    fail(ErrorKind::kInvalidInput, "{} is {}, but must be from 0 to {}.", flag, value, withCommas(kMaxWindow));
  }
  if (config.imageMaxTokens < 0 || config.imageMaxTokens > kMaxImageTokens) {
    fail(ErrorKind::kInvalidInput, "--image-max-tokens is {}, but must be from 1 to {}.", config.imageMaxTokens,
         withCommas(kMaxImageTokens));
  }
  if (config.sinkTokens > 0 && config.window == 0) {
    fail(ErrorKind::kInvalidInput, "--sink-tokens means nothing without a window. Give --window too.");
  }
  if (config.loraWeightsMap.contains("")) {
    fail(ErrorKind::kInvalidInput, "an adapter's name is empty, which means the base model. Give it a name.");
  }
  validate(config.blockReuseConfig);
  if (config.cacheDiskBytes > 0 && config.cacheDir.empty()) {
    fail(ErrorKind::kInvalidInput, "--cache-disk sizes a folder, but none is named. Give --cache-dir too.");
  }
}

OpenedModel openModel(const RuntimeConfig& config, const DownloadCallback& progress) {
  checkConfig(config);
  const Checkpoint checkpoint = openCheckpoint(resolveModel(config.model, progress));
  const Precision precision = precisionFor(config.weights, checkpoint);
  OpenedEncoders encoders = openEncoders(checkpoint, precision, config, progress);
  auto [model, draft] = buildWithDraft(checkpoint, precision, encoders.imageDepth(), config, progress);
  if (config.window > 0) imposeWindow(model.program, {config.window, config.sinkTokens});
  requireSplittable(model.program, model.facts.family, config);
  auto adapters = addAdapters(model, checkpoint, config, progress);
  const Tokenizer tokenizer = Tokenizer::load(checkpoint);
  std::vector<int32_t> endTokens = endTokensOf(model.facts, tokenizer.special());
  return {std::move(model),
          checkpoint.path,
          precision,
          tokenizer,
          ChatTemplate::load(checkpoint, tokenizer),
          std::move(endTokens),
          ModelContent(checkpoint),
          std::move(adapters),
          std::move(draft),
          std::move(encoders)};
}

MemoryPlan planMemory(const OpenedModel& model, const Backend& backend, const RuntimeConfig& config, Outputs outputs) {
  return planMemory(model, backend, config, outputs, currentMemory(), model.draft,
                    measureEncoders(model.encoders, backend));
}

std::unique_ptr<Executable> bindModel(const OpenedModel& model, const Backend& backend, const MemoryPlan& plan,
                                      const LoadProgress& progress) {
  requireFit(plan);
  if (plan.limits.context > model.facts.context) {
    logWarning("--context is {}, but the model was trained for {} tokens. Answers past that may be poor.",
               withCommas(plan.limits.context), withCommas(model.facts.context));
  }
  std::unique_ptr<Executable> executable = backend.bind(model.program, plan.limits, progress);
  trimHeap();
  return executable;
}

}  // namespace reprise
