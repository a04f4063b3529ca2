#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "pipeline/graph.h"
#include "pipeline/video_file.h"
#include "reprise/pipeline.h"

namespace reprise::cli {

// The sinks of the request that `pipeline run` makes, and the files that they end in.
class PipelineOutputs {
 public:
  // Checks every path, and writes nothing.
  explicit PipelineOutputs(const Options& options);

  // Refuses a flag for which no terminal port gives anything.
  void attach(const pipeline::Graph& graph, pipeline::Request& request);

  // Takes what the sinks have, and never waits for more.
  void drain();

  // What was cut short by Ctrl-C is kept. A failure leaves only the report and the trace.
  void finish(const pipeline::Result& result);

 private:
  static constexpr size_t kSinkBytes = size_t{1} << 20;

  std::filesystem::path checked(const char* flag, const std::filesystem::path& path);
  std::string header() const;
  void writeAudio() const;

  const Options& options_;
  const bool streamsAudio_;
  std::vector<std::filesystem::path> files_;
  std::filesystem::path audioFile_;
  std::filesystem::path reportFile_;
  std::filesystem::path traceFile_;
  std::optional<pipeline::VideoFile> video_;
  pipeline::StreamChannel text_{kSinkBytes};
  pipeline::StreamChannel audio_{kSinkBytes};
  pipeline::StreamChannel frames_{kSinkBytes};
  bool lineOpen_ = false;
  int sampleRate_ = 0;
  int channels_ = 1;
  std::string pcm_;
};

}  // namespace reprise::cli
