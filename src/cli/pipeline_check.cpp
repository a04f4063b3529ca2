#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>

#include "api/known_models.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "pipeline/graph.h"

namespace reprise::cli {
namespace {

using pipeline::Graph;
using pipeline::Node;

std::string describeStage(const Node& node) {
  std::string text =
      fmt::format("{}: {}{}{} ({}, lane {}, max_batch {}{})\n", node.id, node.runner, node.artifact.empty() ? "" : " ",
                  printable(node.artifact), toString(node.kind), node.streamLane, node.maxBatch,
                  node.maxSeq > 0 ? fmt::format(", max_seq {}", node.maxSeq) : "");
  for (const pipeline::InputConfig& input : node.inputs) {
    text += fmt::format("  in   {} <- {} (if missing: {})\n", input.name, input.from, toString(input.onMissing));
  }
  for (const pipeline::PortConfig& port : node.emits) {
    text += fmt::format("  out  {} ({}, {}){}\n", port.id, toString(port.kind), toString(port.transport),
                        port.terminal ? " -> terminal" : "");
  }
  return text;
}

std::string describeGraph(const Graph& graph, const std::string& label) {
  std::string text = label.empty() ? "" : printable(label) + "\n\n";
  for (const Node& node : graph) text += describeStage(node);
  return text;
}

std::string dotString(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : printable(text)) quoted.append(byte == '"' || byte == '\\' ? "\\" : "").push_back(byte);
  return quoted + '"';
}

// Ids hold nothing that needs an escape. A dashed edge may be missing, and a bold one is a stream.
std::string graphToDot(const Graph& graph, const std::string& label) {
  std::string text =
      fmt::format("digraph pipeline {{\n  label={};\n  rankdir=LR;\n  node [shape=plaintext];\n", dotString(label));
  const auto edge = [&](const std::string& from, const std::string& to, const std::string& name, bool optional,
                        bool stream) {
    text += fmt::format("  \"{}\" -> \"{}\" [label=\"{}\"{}{}];\n", from, to, name, optional ? ", style=dashed" : "",
                        stream ? ", penwidth=2" : "");
  };
  const auto isStream = [](const pipeline::PortConfig& port) {
    return port.transport == pipeline::Transport::kChunkStream;
  };
  for (const Node& node : graph) {
    text +=
        fmt::format("  \"{0}\" [shape=box, label=\"{0}\\n{1}, lane {2}\"];\n", node.id, node.runner, node.streamLane);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const pipeline::InputConfig& config = node.inputs[input];
      const std::optional<pipeline::PortAddress>& port = node.sources[input].port;
      edge(port ? graph[port->stage].id : config.from, node.id, config.name,
           config.onMissing != pipeline::OnMissing::kFail, port && isStream(graph[port->stage].emits[port->port]));
    }
    for (size_t port = 0; port < node.emits.size(); ++port) {
      const pipeline::PortConfig& config = node.emits[port];
      if (config.terminal) edge(node.id, node.portName(port), toString(config.kind), false, isStream(config));
    }
  }
  return text + "}\n";
}

}  // namespace

void pipelineCheckCommand(const Options& options) {
  const pipeline::PipelineConfig config = pipeline::readPipeline(options.input);
  const Graph graph = pipeline::buildGraph(config, pipeline::builtinRunners());
  print(options.pipeline.dot ? graphToDot(graph, config.label) : describeGraph(graph, config.label));
}

}  // namespace reprise::cli
