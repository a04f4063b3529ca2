#include "api/known_models.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "pipeline/artifacts.h"
#include "pipeline/graph.h"

namespace reprise::cli {
namespace {

void pullPipeline(const std::filesystem::path& file) {
  const pipeline::Runners runners = pipeline::builtinRunners();
  const pipeline::PipelineConfig config = pipeline::readPipelineFile(file, runners);
  for (const pipeline::StageConfig& stage : config.stages) {
    pipeline::Runner runner = runners.at(stage.runner);
    if (!runner.fetch)
      runner.fetch = [](const std::string& name, const auto&, const auto&) {
        return locateModel(name, Fetch::kLatest);
      };
    pipeline::inStage(stage.id, [&] {
      const std::filesystem::path path = pipeline::resolveArtifact(stage, config.folder, runner, downloadBar());
      if (!path.empty()) print(path.string() + "\n");
    });
  }
}

}  // namespace

void pullCommand(const Options& options) {
  if (pipeline::namesPipeline(options.config.model)) return pullPipeline(options.config.model);
  print(locateModel(options.config.model, Fetch::kLatest).string() + "\n");
}

}  // namespace reprise::cli
