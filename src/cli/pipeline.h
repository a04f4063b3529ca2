#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "reprise/pipeline.h"

namespace reprise::cli {

struct Options;

struct PipelineOptions {
  void (*action)(const Options&) = nullptr;
  bool dot = false;
  std::optional<std::string> text;
  std::string audio;
  std::vector<std::string> images;
  std::string params = "{}";
  std::filesystem::path outAudio;
  std::filesystem::path outVideo;
  std::filesystem::path report;
  std::filesystem::path trace;
};

void definePipeline(CommandSyntax& command, Options& options);
void pipelineCommand(const Options& options);
void pipelineRunCommand(const Options& options);

// A JSON file, or a folder with a multistage_config.json.
bool namesPipeline(const std::string& name);
// That, or the folder of a known multi-stage model.
pipeline::PipelineConfig readPipeline(const std::filesystem::path& path, const std::string& params = "{}");
// Downloads every artifact, and prints where each is.
void pullPipeline(const std::filesystem::path& file);

}  // namespace reprise::cli
