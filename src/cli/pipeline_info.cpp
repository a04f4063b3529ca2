#include "cli/pipeline_info.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/numbers.h"
#include "base/words.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/pipeline_inputs.h"
#include "device/device.h"
#include "device/sizing.h"

namespace reprise::cli {

std::optional<PipelineInfo> PipelineInfo::of(const std::filesystem::path& path, const Options& options) {
  const std::optional<pipeline::PipelineConfig> config = pipeline::knownPipeline(path, requestParams(options));
  if (!config && options.pipeline.params != "{}") throw UsageError("--params is for a multi-stage model. Drop it.");
  if (!config) return std::nullopt;
  pipeline::SharedResources shared{.runtime = options.config};
  return PipelineInfo{config->label, pipeline::measurePipeline(*config, shared, pipeline::builtinRunners())};
}

std::string PipelineInfo::describeMemory() const {
  return fmt::format("{} in all, which {}: {}", formatBytes(memory.total), memory.fits() ? "fits" : "does not fit",
                     memory.describeStages());
}

Json PipelineInfo::memoryToJson() const {
  Json stages = Json::object();
  for (const auto& [id, bytes] : memory.stages) stages[id] = bytes;
  return {{"memory_bytes", {{"stages", stages}, {"most", memory.total}, {"limit", memory.limit}}},
          {"fits", memory.fits()}};
}

void PipelineInfo::describeAlone(const std::filesystem::path& path, const Options& options) const {
  const std::string weights(nameOf(precisionOf(options.config.weights)));
  const std::string backend = makeBackend(options.config)->description();
  if (options.json) {
    Json facts = {{"path", path.string()}, {"supported", true}, {"family", family}, {"weights", weights}};
    facts.update(memoryToJson());
    facts["backend"] = backend;
    printJson(facts);
  } else {
    printTable({{"Path", path.string()},
                {"Family", fmt::format("{}, a pipeline of {}", family, counted(std::ssize(memory.stages), "stage"))},
                {"Weights", weights},
                {"Memory", describeMemory()},
                {"Memory limit", formatBytes(memory.limit)},
                {"Back end", backend},
                {"Supported", "yes"}});
  }
  memory.requireFit();
}

}  // namespace reprise::cli
