#pragma once

#include <optional>
#include <string>

#include "cli/commands.h"
#include "pipeline/graph.h"
#include "reprise/media.h"
#include "reprise/pipeline.h"

namespace reprise::cli {

// --params, --system and the sampling flags, as one JSON object.
std::string requestParams(const Options& options);

// The flags of `pipeline run`, as the fields of a request.
class PipelineInputs {
 public:
  // Reads the files.
  explicit PipelineInputs(const Options& options);

  // It borrows from this object. A flag that no stage would read is refused.
  pipeline::PortBindings payloadFor(const pipeline::Graph& graph) const;

 private:
  std::string params_;
  std::optional<std::string> text_;
  std::string messages_;  // the text as a user's turn
  std::optional<Image> frames_;
  std::optional<Audio> audio_;
};

}  // namespace reprise::cli
