#include "reprise/pipeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "pipeline/artifacts.h"
#include "pipeline/executor.h"
#include "pipeline/graph.h"
#include "pipeline/memory.h"

namespace reprise::pipeline {
namespace {

std::unique_ptr<IStage> loadStage(const Node& node, const Runner& runner, const std::filesystem::path& artifact,
                                  SharedResources& shared, uint64_t memoryShareBytes) {
  const Json config = parseJson(node.config, "config");
  StageInitContext init = initContext(node, config, artifact, shared);
  init.memoryShareBytes = memoryShareBytes;
  std::unique_ptr<IStage> stage = runner.create(init);
  if (!stage) fail(ErrorKind::kInternal, "its runner made no stage.");
  stage->preallocate();
  return stage;
}

uint64_t unclaimedBytes(SharedResources& shared) {
  const uint64_t limit = shared.runtime.memoryBytes;
  return limit - std::min(limit, claimedBytes(shared));
}

std::vector<std::unique_ptr<IStage>> loadStages(const Graph& graph, const std::filesystem::path& folder,
                                                SharedResources& shared, const Runners& runners) {
  // What is missing is found before anything takes long to load.
  const std::vector<std::filesystem::path> artifacts = resolveArtifacts(graph, folder, runners, shared.onDownload);
  if (std::ranges::any_of(graph, [&](const Node& node) { return runners.at(node.runner).measure != nullptr; })) {
    measureStages(graph, artifacts, shared, runners).requireFit();
  }
  for (const Node& node : graph) {
    inStage(node.id, [&] { shared.claimMemory(Wiring::storageBytes(graph, node) * node.maxBatch); });
  }
  const auto fills = [&](const Node& node) { return runners.at(node.runner).fillsMemory; };
  auto fillers = static_cast<int>(std::ranges::count_if(graph, fills));
  std::vector<std::unique_ptr<IStage>> stages(graph.size());
  for (const bool filling : {false, true}) {
    for (size_t index = 0; index < graph.size(); ++index) {
      const Node& node = graph[index];
      if (fills(node) != filling) continue;
      const uint64_t share = filling ? unclaimedBytes(shared) / fillers-- : 0;
      inStage(node.id,
              [&] { stages[index] = loadStage(node, runners.at(node.runner), artifacts[index], shared, share); });
    }
  }
  return stages;
}

}  // namespace

struct Pipeline::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (executor) executor->shutDown();
  }

  PipelineConfig config;
  std::shared_ptr<Executor> executor;
};

Pipeline::Pipeline(const PipelineConfig& config, SharedResources& shared, const Runners& runners)
    : state_(std::make_unique<State>()) {
  state_->config = config;
  Graph graph = buildGraph(config, runners);
  std::vector<std::unique_ptr<IStage>> stages = loadStages(graph, config.folder, shared, runners);
  state_->executor = std::make_shared<Executor>(std::move(graph), std::move(stages), shared.streams);
  state_->executor->startLanes();
}

Pipeline::~Pipeline() = default;

RequestId Pipeline::submit(Request request) { return state_->executor->submit(std::move(request)); }
void Pipeline::run() { state_->executor->run(); }
void Pipeline::start() { state_->executor->start(); }
Result Pipeline::take(RequestId id) { return state_->executor->take(id); }
bool Pipeline::finished(RequestId id) const { return state_->executor->finished(id); }
void Pipeline::cancel(RequestId id) { state_->executor->cancel(id); }

const PipelineConfig& Pipeline::config() const { return state_->config; }

IStage& Pipeline::stage(std::string_view id) const {
  const Graph& graph = state_->executor->graph();
  const auto found = std::ranges::find(graph, id, &Node::id);
  if (found == graph.end()) fail(ErrorKind::kNotFound, "the pipeline has no stage \"{}\".", printable(id));
  return state_->executor->stage(found - graph.begin());
}

}  // namespace reprise::pipeline
