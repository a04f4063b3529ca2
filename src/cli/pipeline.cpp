#include "cli/pipeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/shared_flags.h"
#include "pipeline/artifacts.h"
#include "pipeline/graph.h"
#include "pipeline/names.h"

namespace reprise::cli {
namespace {

namespace fs = std::filesystem;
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

void checkCommand(const Options& options) {
  const pipeline::PipelineConfig config = readPipeline(options.input);
  const Graph graph = pipeline::buildGraph(config, pipeline::builtinRunners());
  print(options.pipeline.dot ? graphToDot(graph, config.label) : describeGraph(graph, config.label));
}

void defineCheck(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("FILE", "", options.input, "The pipeline's file, or a multi-stage model's folder").required = true;
  flags.toggle("--dot", options.pipeline.dot, "Print the graph for Graphviz");
}

void definePipelineRun(CommandSyntax& command, Options& options) {
  PipelineOptions& own = options.pipeline;
  Flags flags(command, "Options");
  flags.text("FILE", "", options.input, "The pipeline's file; without one, -m gives the stages");
  flags.text("--text", "TEXT", own.text, "What to say or ask; - for standard input");
  flags.text("--audio", "FILE", own.audio, "A recording; - for standard input");
  flags.texts("--image", "FILE", own.images, "An image; may be repeated, for frames of one size");
  flags.text("--system", "TEXT", options.system, "Replaces the file's system prompt");
  flags.text("--params", "JSON", own.params, R"(Settings for the stages, such as {"speed": 1.2})");
  Flags outputs(command, "Outputs (text goes to standard output)");
  outputs.text("--out-audio", "FILE", own.outAudio,
               "A 16-bit WAV; - streams it to standard output, in place of the text");
  outputs.text("--out-video", "PATH", own.outVideo,
               "An .mp4 file, made by ffmpeg, or a folder for the frames and the sound");
  outputs.text("--report", "FILE", own.report, "The route, timings and diagnostics, as JSON");
  outputs.text("--trace", "FILE", own.trace, "A timeline that Perfetto opens");
  addLoading(command, options.config);
  std::ranges::find(command.flags, "-m,--model", &Flag::names)->help =
      "A model that needs no file: a folder, a .gguf file, a Piper voice's .onnx file or a hub name";
  options.config.model.clear();
  addCache(command, options);
  addCompanions(command, options.config);
  addAdapterChoice(command, options.settings, "none");
  addSampling(command, options.settings, "the file's");
}

}  // namespace

void definePipeline(CommandSyntax& command, Options& options) {
  const auto add = [&](const char* name, const char* job, auto define, void (*action)(const Options&)) {
    CommandSyntax& own = command.commands.emplace_back(CommandSyntax{name, job});
    define(own, options);
    own.onChosen.emplace_back([&options, action] { options.pipeline.action = action; });
  };
  add("check", "Check a pipeline's file, and print its graph", defineCheck, checkCommand);
  add("run", "Run one request through a pipeline", definePipelineRun, pipelineRunCommand);
}

void pipelineCommand(const Options& options) {
  if (options.pipeline.action == nullptr) throw UsageError("say what to do: `reprise pipeline check` or `run`.");
  options.pipeline.action(options);
}

bool namesPipeline(const std::string& name) {
  std::error_code ignored;
  if (fs::is_directory(name, ignored)) return fs::exists(fs::path(name) / pipeline::kPipelineFileName, ignored);
  return name.ends_with(".json");
}

pipeline::PipelineConfig readPipeline(const fs::path& path, const std::string& params) {
  std::optional<pipeline::PipelineConfig> known;
  if (!namesPipeline(path)) known = pipeline::knownPipeline(path, params);
  return known ? *known : pipeline::readPipelineFile(path);
}

void pullPipeline(const fs::path& file) {
  const pipeline::Runners runners = pipeline::builtinRunners();
  const pipeline::PipelineConfig config = pipeline::readPipelineFile(file, runners);
  for (const pipeline::StageConfig& stage : config.stages) {
    pipeline::Runner runner = runners.at(stage.runner);
    if (!runner.fetch)
      runner.fetch = [](const std::string& name, const auto&, const auto&) {
        return locateModel(name, Fetch::kLatest);
      };
    ProgressBar bar("Downloading", ProgressBar::Unit::kBytes);
    const auto show = [&](std::string_view, uint64_t done, uint64_t total) {
      bar.update(done, total);
      return true;
    };
    pipeline::inStage(stage.id, [&] {
      const fs::path path = pipeline::resolveArtifact(stage, config.folder, runner, show);
      if (!path.empty()) print(path.string() + "\n");
    });
  }
}

}  // namespace reprise::cli
