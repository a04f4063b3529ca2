#include "cli/loading.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/quantized_weights.h"
#include "engine/speech/transcriber.h"
#include "models/video/parts.h"
#include "pipeline/artifacts.h"

namespace reprise::cli {
namespace {

std::string summaryOf(const OpenedModel& model, const Backend& backend, const MemoryPlan& plan) {
  return fmt::format("{} {}, weights {}, kv {}, context {}, {}{}", model.facts.family,
                     formatParameters(model.facts.parameters), describeWeights(model), nameOf(plan.limits.kv),
                     withCommas(plan.limits.context), backend.description(),
                     model.draft.hasProgram() ? ", drafts by " + model.draft.description : "");
}

// As many of `requests` as --max-batch allows, or else as many as cost none of the context.
int chooseBatch(const OpenedModel& model, const Backend& backend, RuntimeConfig config, int requests) {
  constexpr int kLargestUseful = 256;
  if (config.maxBatch > 0) return std::min(config.maxBatch, requests);
  if (requests == 1) return 1;
  const MemoryState memory = currentMemory();
  const EncoderMemory encoders = measureEncoders(model.encoders, backend);
  const StepLimits derived =
      planMemory(model, backend, config, Outputs::kLastToken, memory, model.draft, encoders).limits;
  config.maxBatch = std::min(requests, kLargestUseful);
  const MemoryPlan wanted = planMemory(model, backend, config, Outputs::kLastToken, memory, model.draft, encoders);
  const bool affordable = wanted.fits() && wanted.limits.context >= derived.context;
  return affordable ? config.maxBatch : std::min(requests, derived.maxSequences);
}

}  // namespace

pipeline::DownloadWatcher downloadBar() {
  const auto bar = std::make_shared<ProgressBar>("Downloading", ProgressBar::Unit::kBytes);
  return [bar](std::string_view /*file*/, uint64_t done, uint64_t total) {
    bar->update(done, total);
    return !interrupted();
  };
}

void withLoadLine(std::string_view name, std::string_view summary,
                  const std::function<void(const LoadProgress&)>& load) {
  const Stopwatch clock;
  // Loading may be writing repacked weights, and must get the chance to remove half a file.
  const DeferInterrupts defer;
  ProgressBar bar("Loading", ProgressBar::Unit::kBytes);
  load([&](uint64_t done, uint64_t total) {
    throwIfInterrupted();
    bar.update(done, total);
  });
  throwIfInterrupted();
  printStatus(fmt::format("Loaded {} in {:.1f} s: {}", name, clock.seconds(), summary));
}

std::filesystem::path locateModel(const std::string& name, Fetch fetch) {
  // A download survives being cut off at any point, so a signal need not wait for it.
  const DownloadCallback show = pipeline::downloadCallback(downloadBar());
  return fetch == Fetch::kLatest ? pullModel(name, show) : resolveModel(name, show);
}

OpenedModel openWithProgress(RuntimeConfig config) {
  const std::string name = std::exchange(config.model, locateModel(config.model).string());
  if (isWhisper(config.model)) {
    fail(ErrorKind::kUnsupported,
         "{0} is a Whisper model, which only transcribes. Try: reprise run -m {0} --audio FILE", name);
  }
  if (video::isMiniMaxH3(config.model)) {
    fail(ErrorKind::kUnsupported,
         "{0} is MiniMax-H3, which only makes video. Try: reprise pipeline run -m {0} --text PROMPT --out-video a.mp4",
         name);
  }
  if (namesDraftFiles(config.draft)) config.draft = locateDraft([&] { return locateModel(config.draft); }).string();
  if (!config.transcriber.empty()) config.transcriber = locateModel(config.transcriber).string();
  return openModel(config);
}

std::unique_ptr<Generator> loadGenerator(OpenedModel model, RuntimeConfig config, int requests) {
  const auto backend = makeBackend(config);
  config.maxBatch = chooseBatch(model, *backend, config, requests);
  const MemoryPlan plan = planMemory(model, *backend, config);
  std::unique_ptr<Generator> generator;
  withLoadLine(config.model, summaryOf(model, *backend, plan), [&](const LoadProgress& progress) {
    generator = std::make_unique<Generator>(std::move(model), *backend, config, plan, progress);
  });
  return generator;
}

std::unique_ptr<Executable> loadExecutable(const OpenedModel& model, const Backend& backend,
                                           const RuntimeConfig& config, const MemoryPlan& plan) {
  std::unique_ptr<Executable> executable;
  withLoadLine(config.model, summaryOf(model, backend, plan),
               [&](const LoadProgress& progress) { executable = bindModel(model, backend, plan, progress); });
  return executable;
}

std::string describeWeights(const OpenedModel& model) {
  if (std::string text = describeQuantizedWeights(model.program); !text.empty()) return text;
  std::vector<std::string_view> types;
  for (const StoredType& stored : model.facts.storedTypes) {
    // Norms and biases are kept wide in every file, and say nothing about it.
    if (stored.parameters * 100 >= model.facts.parameters) types.push_back(infoOf(stored.type).name);
  }
  return fmt::format("{} ({}{})", nameOf(model.precision), model.precision == Precision::kStored ? "" : "stored as ",
                     fmt::join(types, ", "));
}

std::string_view nameOf(Precision precision) {
  return std::array{"stored", "q8", "q4"}[static_cast<size_t>(precision)];
}

std::string_view nameOf(KvType type) { return std::array{"f32", "f16", "q8"}[static_cast<size_t>(type)]; }

std::string formatParameters(int64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 1e9) return fmt::format("{:.1f}B", value / 1e9);
  return value >= 1e6 ? fmt::format("{:.0f}M", value / 1e6) : fmt::format("{:.0f}K", value / 1e3);
}

}  // namespace reprise::cli
