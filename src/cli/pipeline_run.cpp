#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <optional>
#include <utility>

#include "api/known_models.h"
#include "api/video_pipeline.h"
#include "base/news.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"
#include "cli/pipeline_inputs.h"
#include "cli/pipeline_outputs.h"
#include "engine/speech/transcriber.h"
#include "pipeline/graph.h"
#include "pipeline/runners/video/stages.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using pipeline::PipelineConfig;
using pipeline::PortKind;

PipelineConfig chooseConfig(const Options& options) {
  const std::string& model = options.config.model;
  const std::string params = requestParams(options);
  if (model.empty()) return pipeline::readPipeline(options.input, params);
  if (pipeline::namesPipeline(model)) return pipeline::readPipelineFile(model);
  // The hub's collection holds hundreds of voices, of which the runner fetches one.
  if (model.ends_with(".onnx") || model.starts_with("rhasspy/piper-voices"))
    return pipeline::singleStage("piper", model);
  // Its download is 144 GB.
  if (model == "MiniMaxAI/MiniMax-H3") pipeline::checkVideoParams(params);
  const fs::path path = locateModel(model);
  if (const std::optional<PipelineConfig> known = pipeline::knownPipeline(path, params)) return *known;
  return pipeline::singleStage(isWhisper(path) ? "whisper" : "llm", path.string());
}

// There is one request, so nothing else need be downloaded or loaded.
PipelineConfig onlyRoute(const PipelineConfig& config, const pipeline::Graph& graph, const pipeline::Request& request) {
  const pipeline::StageSet route = pipeline::planRoute(graph, request);
  PipelineConfig part{.label = config.label, .folder = config.folder};
  for (size_t index = 0; index < graph.size(); ++index) {
    if (!route[index]) continue;
    pipeline::Node node = graph[index];
    node.maxBatch = 1;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::optional<pipeline::PortAddress>& port = node.sources[input].port;
      if (port && !route[port->stage]) node.inputs[input].from = "request:absent";
    }
    part.stages.push_back(static_cast<const pipeline::StageConfig&>(node));
  }
  return part;
}

// A bar for each terminal port that is called "progress". Its rows are the count done and the total, as int32.
class ProgressBars {
 public:
  // Of a config that has only the request's route, since a sink would otherwise lengthen that.
  ProgressBars(const PipelineConfig& config, pipeline::Request& request) {
    for (const pipeline::StageConfig& stage : config.stages) {
      for (const pipeline::PortConfig& port : stage.emits) {
        if (!port.terminal || port.id != "progress" || port.kind != PortKind::kCodec) continue;
        request.portSinks[stage.id + ":progress"] = &stages_.emplace_back(stage.id).channel;
      }
    }
  }

  void draw() {
    for (Stage& stage : stages_) {
      const pipeline::Chunk chunk = stage.channel.read(0ms);
      if (const auto counts = chunk.value().as<int32_t>(); counts.size() >= stage.counts.size()) {
        std::ranges::copy(counts.last(stage.counts.size()), stage.counts.begin());
        if (!stage.bar) stage.bar.emplace(stage.id, ProgressBar::Unit::kCount);
      }
      const auto [done, total] = stage.counts;
      if (chunk.last() || done < 0 || done >= total) stage.bar.reset();
      if (stage.bar) stage.bar->update(done, total);
    }
  }

 private:
  struct Stage {
    explicit Stage(std::string name) : id(std::move(name)) {}

    std::string id;
    pipeline::StreamChannel channel;
    std::array<int32_t, 2> counts{};
    std::optional<ProgressBar> bar;
  };
  std::deque<Stage> stages_;
};

std::unique_ptr<pipeline::Pipeline> load(const PipelineConfig& config, pipeline::SharedResources& shared) {
  const Stopwatch clock;
  shared.onDownload = downloadBar();
  std::optional<ProgressBar> loading;
  shared.onLoad = [&](uint64_t done, uint64_t total) {
    if (!loading) loading.emplace("Loading", ProgressBar::Unit::kBytes);
    loading->update(done, total);
    if (done >= total) loading.reset();
    return !interrupted();
  };
  std::unique_ptr<pipeline::Pipeline> loaded;
  try {
    loaded = std::make_unique<pipeline::Pipeline>(config, shared);
  } catch (const Error&) {
    if (!interrupted()) throw;
  }
  shared.onDownload = nullptr;
  shared.onLoad = nullptr;
  throwIfInterrupted();
  printStatus(fmt::format("Loaded {} in {:.1f} s", counted(std::ssize(config.stages), "stage"), clock.seconds()));
  return loaded;
}

}  // namespace

void pipelineRunCommand(const Options& options) {
  if (options.input.empty() == options.config.model.empty()) {
    throw UsageError("give a pipeline's FILE or -m MODEL, and not both.");
  }
  // A model's stages are known only once it is downloaded, which can take hours. So all else is checked first.
  // A file is checked before the inputs, which may be a recording that has yet to be spoken.
  PipelineOutputs outputs(options);
  std::optional<PipelineInputs> inputs;
  if (!options.config.model.empty()) inputs.emplace(options);
  const PipelineConfig config = chooseConfig(options);
  const pipeline::Graph graph = pipeline::buildGraph(config, pipeline::builtinRunners());
  News news;
  pipeline::Request request{.wake = [&news] { news.tell(); }};
  outputs.attach(graph, request);
  if (!inputs) inputs.emplace(options);
  request.payload = inputs->payloadFor(graph);
  const PipelineConfig route = onlyRoute(config, graph, request);
  ProgressBars progress(route, request);
  if (const pipeline::PortValue* text = request.payload.find("request:text"))
    pipeline::checkVideoPrompt(route, options.config, text->text());

  // Loading may be writing repacked weights, and must get the chance to finish the file.
  const DeferInterrupts defer;
  pipeline::SharedResources shared{.runtime = options.config};
  std::unique_ptr<pipeline::Pipeline> stages = load(route, shared);
  stages->start();
  const pipeline::RequestId id = stages->submit(std::move(request));
  for (bool finished = false; !finished;) {
    news.await(50ms);
    if (interrupted()) stages->cancel(id);
    finished = stages->finished(id);
    progress.draw();
    outputs.drain();
  }
  const pipeline::Result result = stages->take(id);
  // Finishing an MP4 takes memory that no stage has claimed.
  stages.reset();
  outputs.finish(result);
  if (result.error) throw Error(*result.error);
}

}  // namespace reprise::cli
