#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "pipeline/graph.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

// What the process held at the first claim, and every claim.
uint64_t& claimedBytes(SharedResources& shared);

// What a pipeline needs, as far as its runners can tell without loading.
struct MemoryReport {
  struct Stage {
    std::string id;
    uint64_t bytes = 0;
  };
  std::vector<Stage> stages;
  uint64_t total = 0;  // with the process as it stands
  uint64_t limit = 0;

  bool fits() const { return total <= limit; }
  void requireFit() const;
  // 24.1 GiB for "text_encoder", 31.0 GiB for "denoiser"
  std::string describeStages() const;
};

// `artifacts` has the resolved one of each stage.
MemoryReport measureStages(const Graph& graph, const std::vector<std::filesystem::path>& artifacts,
                           SharedResources& shared, const Runners& runners);

// The same from the start, downloading what is missing.
MemoryReport measurePipeline(const PipelineConfig& config, SharedResources& shared, const Runners& runners);

}  // namespace reprise::pipeline
