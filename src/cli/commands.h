#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "api/subtitles.h"
#include "cli/flags.h"
#include "reprise/config.h"
#include "reprise/request.h"
#include "server/server_options.h"

namespace reprise::cli {

// Everything that the command line can say. A command sees the defaults of the flags that it does not take.
struct Options {
  RuntimeConfig config;
  GenerationSettings settings;
  std::filesystem::path input;
  std::filesystem::path output;
  std::optional<std::string> system;
  std::vector<std::string> images;  // paths
  std::vector<std::string> audios;
  bool json = false;
  bool timing = false;

  struct Run {
    std::optional<std::string> prompt;
    bool raw = false;
    // For a Whisper model.
    std::string language;
    bool translate = false;
    bool timestamps = false;
    std::optional<SubtitleFormat> subtitles;
  } run;

  struct Batch {
    std::optional<int> size;
    bool resume = false;
  } batch;

  struct Perplexity {
    std::string reference;
    bool noReference = false;
    std::optional<int> chunks;
  } perplexity;

  struct Bench {
    std::vector<std::string> tests;  // empty for all
    std::optional<int> prefill;
    std::optional<int> decode;
    std::optional<int> depth;
    int streams = 8;
    int verify = 4;
    int repeat = 5;
    bool noCeilings = false;
    bool profile = false;
  } bench;

  struct Pipeline {
    bool dot = false;
    std::optional<std::string> text;
    std::string audio;
    std::vector<std::string> images;
    std::string params = "{}";
    std::filesystem::path outAudio;
    std::filesystem::path outVideo;
    std::filesystem::path report;
    std::filesystem::path trace;
  } pipeline;

  server::ServerOptions serve;

  void (*action)(const Options&) = nullptr;  // the one chosen, of a command that has several
};

// Each throws on failure.
void runCommand(const Options& options);
void chatCommand(const Options& options);
void batchCommand(const Options& options);
void serveCommand(const Options& options);
void pipelineCheckCommand(const Options& options);
void pipelineRunCommand(const Options& options);
void pullCommand(const Options& options);
void infoCommand(const Options& options);
void tokenizeCommand(const Options& options);
void quantizeCommand(const Options& options);
void perplexityCommand(const Options& options);
void benchCommand(const Options& options);
void cacheListCommand(const Options& options);
void cacheClearCommand(const Options& options);
void cacheWarmCommand(const Options& options);

// Runs the command that the arguments name, or prints the help that they ask for.
void runCommandLine(int argc, const char* const* argv);

}  // namespace reprise::cli
