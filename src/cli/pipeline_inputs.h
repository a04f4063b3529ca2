#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "pipeline/graph.h"
#include "reprise/media.h"
#include "reprise/pipeline.h"

namespace reprise::cli {

// --params, --system and the sampling flags, as one JSON object.
std::string requestParams(const Options& options);

// The flags of `pipeline run`, as the fields of a request. It refuses a flag that no stage would read.
class PipelineInputs {
 public:
  PipelineInputs(const Options& options, const pipeline::Graph& graph);
  PipelineInputs(const PipelineInputs&) = delete;
  PipelineInputs& operator=(const PipelineInputs&) = delete;

  const pipeline::PortBindings& payload() const { return payload_; }

 private:
  bool reads(const char* field) const;
  void require(const char* field, const char* flag) const;
  void addText(const std::string& given);
  void addAudio(const std::string& path, uint64_t memoryBytes);
  void addImages(const std::vector<std::string>& paths);
  void addParams(const Options& options);

  const pipeline::Graph& graph_;
  std::string text_;
  std::string params_;
  Audio audio_;
  Image frames_;
  pipeline::PortBindings payload_;
};

}  // namespace reprise::cli
