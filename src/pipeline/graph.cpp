#include "pipeline/graph.h"

#include <algorithm>
#include <exception>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "base/words.h"
#include "engine/current_error.h"
#include "formats/json.h"
#include "pipeline/artifacts.h"

namespace reprise::pipeline {
namespace {

[[noreturn]] void refuse(std::string_view key, std::string_view value, std::string_view why) {
  fail(ErrorKind::kInvalidInput, "{} is \"{}\", {}", key, printable(value), why);
}

void checkName(std::string_view key, std::string_view name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  if (name.empty() || name.size() > kMaxNameBytes || name.find_first_not_of(kAllowed) != std::string_view::npos) {
    refuse(key, name, fmt::format("but must be 1 to {} letters, digits, dots, dashes or underscores.", kMaxNameBytes));
  }
}

void checkUnique(std::set<std::string>& seen, std::string_view key, const std::string& name) {
  checkName(key, name);
  if (!seen.insert(name).second) refuse(key, name, "which is a duplicate. Give each its own.");
}

void checkRange(std::string_view key, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  fail(ErrorKind::kInvalidInput, "{} is {}, but must be from {} to {}.", key, value, least, withCommas(most));
}

// Null where the runner lists none, and so takes any.
const Runner::Port* runnerPort(const std::vector<Runner::Port>& ports, std::string_view key, const std::string& name) {
  std::vector<std::string> names;
  for (const Runner::Port& port : ports) {
    if (port.name == name) return &port;
    names.push_back(port.name);
  }
  if (!ports.empty()) refuse(key, name, fmt::format("which its runner lacks. It has {}.", listed(names)));
  return nullptr;
}

const Runner& runnerOf(const std::string& name, const Runners& runners) {
  if (const auto found = runners.find(name); found != runners.end() && found->second.create) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, runner] : runners) names.push_back(known);
  refuse("runner", name, fmt::format("which is unknown. The runners of this build are {}.", listed(names)));
}

void checkInputs(Node& node, const Runner& runner) {
  checkRange("the number of inputs", std::ssize(node.inputs), 0, kMaxPorts);
  std::set<std::string> names;
  for (const InputConfig& input : node.inputs) {
    const std::string key = fmt::format("inputs[{}].name", names.size());
    checkUnique(names, key, input.name);
    const Runner::Port* port = runnerPort(runner.inputs, key, input.name);
    Node::Source& source = node.sources.emplace_back();
    if (port != nullptr) source = {.kind = port->kind, .gathered = port->whole || port->kind == PortKind::kRequest};
  }
  for (const Runner::Port& port : runner.inputs) {
    if (port.required && !names.contains(port.name)) {
      fail(ErrorKind::kInvalidInput, "inputs lacks \"{}\", which the runner {} needs.", port.name, node.runner);
    }
  }
}

void checkOutputs(Node& node, const Runner& runner) {
  checkRange("the number of emits", std::ssize(node.emits), 0, kMaxPorts);
  std::set<std::string> ids;
  std::set<std::string> bindings;
  for (PortConfig& port : node.emits) {
    const std::string path = fmt::format("emits[{}]", ids.size());
    const std::string key = path + (port.binding.empty() ? ".id" : ".binding");
    checkUnique(ids, path + ".id", port.id);
    if (port.binding.empty()) port.binding = port.id;
    checkUnique(bindings, key, port.binding);
    const Runner::Port* own = runnerPort(runner.outputs, key, port.binding);
    if (own != nullptr && !kindsAgree(own->kind, port.kind)) {
      refuse(path + ".kind", toString(port.kind), fmt::format("but its runner gives {} there.", toString(own->kind)));
    }
  }
}

Node checkedNode(const StageConfig& stage, const PipelineConfig& config, const Runners& runners) {
  if (stage.id == "request") refuse("id", stage.id, "which stands for the request's own fields. Choose another.");
  const Runner& runner = runnerOf(stage.runner, runners);
  checkRange("max_batch", stage.maxBatch, 1, kMaxBatch);
  checkRange("max_seq", stage.maxSeq, 0, kMaxSeq);
  checkRange("stream_lane", stage.streamLane, 0, kMaxLane);
  if (runner.needsArtifact && stage.artifact.empty()) {
    fail(ErrorKind::kInvalidInput, "artifact is missing, and the runner {} needs one. Give a path, or hf:owner/name.",
         stage.runner);
  }
  checkArtifact(stage.artifact, config.folder);
  const Json settings = parseJson(stage.config, "config");
  if (!settings.is_object()) refuse("config", stage.config, "but must be a JSON object.");
  if (runner.checkConfig) runner.checkConfig(settings);
  Node node{stage};
  checkInputs(node, runner);
  checkOutputs(node, runner);
  return node;
}

PortAddress findPort(const Graph& graph, std::string_view key, std::string_view name) {
  std::vector<std::string> names;
  for (size_t stage = 0; stage < graph.size(); ++stage) {
    for (size_t port = 0; port < graph[stage].emits.size(); ++port) {
      if (names.emplace_back(graph[stage].portName(port)) == name) return {stage, port};
    }
  }
  refuse(key, name, fmt::format("which no stage emits. The ports are {}.", names.empty() ? "none" : listed(names)));
}

void linkInputs(const Graph& graph, Node& node) {
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const std::string& from = node.inputs[input].from;
    const std::string key = fmt::format("inputs[{}].from", input);
    if (from.starts_with(kRequestPrefix)) {
      checkName("the field in " + key, from.substr(kRequestPrefix.size()));
      continue;
    }
    Node::Source& source = node.sources[input];
    source.port = findPort(graph, key, from);
    const Node& producer = graph[source.port->stage];
    const PortConfig& port = producer.emits[source.port->port];
    if (producer.streamLane != node.streamLane && port.transport != Transport::kChunkStream) {
      refuse(key, from,
             fmt::format("which crosses from stream_lane {} to {} with the transport {}. Make it a chunk_stream.",
                         producer.streamLane, node.streamLane, toString(port.transport)));
    }
    if (source.kind && !kindsAgree(*source.kind, port.kind)) {
      refuse(key, from,
             fmt::format("which carries {}, but the input takes {}.", toString(port.kind), toString(*source.kind)));
    }
  }
}

// A search in depth, so that stages which are in order already stay so.
class Sorter {
 public:
  explicit Sorter(const Graph& graph) : graph_(graph) {
    for (size_t stage = 0; stage < graph.size(); ++stage) visit(stage);
  }

  Graph sorted() const {
    Graph result;
    for (const size_t stage : order_) {
      for (Node::Source& source : result.emplace_back(graph_[stage]).sources) {
        if (source.port) source.port->stage = std::ranges::find(order_, source.port->stage) - order_.begin();
      }
    }
    return result;
  }

 private:
  void visit(size_t stage) {
    if (std::ranges::count(order_, stage) > 0) return;
    const Node& node = graph_[stage];
    path_.push_back(node.id);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::optional<PortAddress>& port = node.sources[input].port;
      if (!port) continue;
      if (const auto first = std::ranges::find(path_, graph_[port->stage].id); first != path_.end()) {
        inStage(node.id, [&] {
          refuse(fmt::format("inputs[{}].from", input), node.inputs[input].from,
                 fmt::format("which closes a cycle: {} reads {}. Remove one of these inputs.",
                             listed(std::span(first, path_.end()), " reads "), *first));
        });
      }
      visit(port->stage);
    }
    path_.pop_back();
    order_.push_back(stage);
  }

  const Graph& graph_;
  std::vector<std::string> path_;
  std::vector<size_t> order_;
};

void markTerminals(Graph& graph, const std::vector<std::string>& terminals) {
  checkRange("the number of terminals", std::ssize(terminals), 0, kMaxStages * kMaxPorts);
  for (size_t index = 0; index < terminals.size(); ++index) {
    const auto [stage, port] = findPort(graph, fmt::format("terminals[{}]", index), terminals[index]);
    graph[stage].emits[port].terminal = true;
  }
  if (std::ranges::none_of(graph,
                           [](const Node& node) { return std::ranges::any_of(node.emits, &PortConfig::terminal); })) {
    fail(ErrorKind::kInvalidInput, "terminals is empty, so nothing would come out. List a stage:port there.");
  }
}

}  // namespace

bool Node::hasTerminal(PortKind wanted) const {
  return std::ranges::any_of(emits, [&](const PortConfig& port) { return port.terminal && port.kind == wanted; });
}

Graph buildGraph(const PipelineConfig& config, const Runners& runners) {
  checkRange("the number of stages", std::ssize(config.stages), 1, kMaxStages);
  Graph graph;
  std::set<std::string> ids;
  for (const StageConfig& stage : config.stages) {
    inStage(stage.id, [&] {
      checkUnique(ids, "id", stage.id);
      graph.push_back(checkedNode(stage, config, runners));
    });
  }
  for (Node& node : graph) inStage(node.id, [&] { linkInputs(graph, node); });
  markTerminals(graph, config.terminals);
  return Sorter(graph).sorted();
}

PipelineConfig singleStage(const std::string& runner, const std::string& model, const std::string& config,
                           const Runners& runners) {
  const Runner& ports = runnerOf(runner, runners);
  StageConfig stage{.id = runner, .runner = runner, .artifact = model, .kind = StageKind::kEngine, .config = config};
  for (const Runner::Port& input : ports.inputs) {
    stage.inputs.push_back(
        {input.name, std::string(kRequestPrefix) + input.name, input.required ? OnMissing::kFail : OnMissing::kSkip});
  }
  for (const Runner::Port& output : ports.outputs) {
    stage.emits.push_back(
        {.id = output.name, .kind = output.kind, .transport = Transport::kChunkStream, .terminal = true});
  }
  return {.label = model, .stages = {std::move(stage)}};
}

bool kindsAgree(PortKind one, PortKind other) {
  const auto plain = [](PortKind kind) { return kind == PortKind::kRequest ? PortKind::kText : kind; };
  return plain(one) == plain(other);
}

Error stageError(std::string_view id, const Error& cause) {
  return {cause.kind(), fmt::format("stage \"{}\": {}", printable(id), cause.what())};
}

void inStage(std::string_view id, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception&) {
    throw stageError(id, currentError());
  }
}

}  // namespace reprise::pipeline
