#include "pipeline/memory.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/words.h"
#include "device/device.h"
#include "device/sizing.h"
#include "formats/json.h"
#include "pipeline/artifacts.h"
#include "pipeline/wiring.h"

namespace reprise::pipeline {
namespace {

uint64_t memoryLimit(const RuntimeConfig& config, uint64_t resident) {
  const std::optional<uint64_t> device = makeBackend(config)->deviceMemory();
  if (!device) return config.memoryBytes > 0 ? config.memoryBytes : resident + usableOnHost(availableMemory());
  const uint64_t most = resident + usableOnGpu(*device);
  return config.memoryBytes > 0 ? std::min(config.memoryBytes, most) : most;
}

}  // namespace

uint64_t& claimedBytes(SharedResources& shared) { return shared.claims.bytes_; }

void SharedResources::claimMemory(uint64_t bytes) {
  uint64_t& claimed = claimedBytes(*this);
  const uint64_t before = claimed > 0 ? claimed : residentBytes();
  const uint64_t total = before + bytes + runtime.reservedBytes;
  if (runtime.memoryBytes > 0 && total > runtime.memoryBytes) {
    fail(ErrorKind::kCapacity, "it needs {} of memory, which makes {} in all, but the limit is {}. Raise --memory.",
         formatBytes(bytes), formatBytes(total), formatBytes(runtime.memoryBytes));
  }
  claimed = before + bytes;
}

std::string MemoryReport::describeStages() const {
  std::vector<std::string> parts;
  parts.reserve(stages.size());
  for (const auto& [id, bytes] : stages) parts.push_back(fmt::format("{} for \"{}\"", formatBytes(bytes), id));
  return listed(parts);
}

void MemoryReport::requireFit() const {
  if (fits()) return;
  fail(ErrorKind::kCapacity,
       "the pipeline needs {} of memory, but the limit is {}: {}. Raise --memory, or use --weights q4, a shorter "
       "--context or a smaller request.",
       formatBytes(total), formatBytes(limit), describeStages());
}

MemoryReport measureStages(const Graph& graph, const std::vector<std::filesystem::path>& artifacts,
                           SharedResources& shared, const Runners& runners) {
  MemoryReport report;
  for (size_t index = 0; index < graph.size(); ++index) {
    const Node& node = graph[index];
    uint64_t bytes = Wiring::storageBytes(graph, node) * node.maxBatch;
    if (const auto& measure = runners.at(node.runner).measure) {
      inStage(node.id,
              [&] { bytes += measure(initContext(node, parseJson(node.config, "config"), artifacts[index], shared)); });
    }
    report.stages.push_back({node.id, bytes});
    report.total += bytes;
  }
  trimHeap();
  const uint64_t resident = residentBytes();
  report.total += (claimedBytes(shared) > 0 ? claimedBytes(shared) : resident) + shared.runtime.reservedBytes;
  report.limit = memoryLimit(shared.runtime, resident);
  return report;
}

MemoryReport measurePipeline(const PipelineConfig& config, SharedResources& shared, const Runners& runners) {
  const Graph graph = buildGraph(config, runners);
  return measureStages(graph, resolveArtifacts(graph, config.folder, runners, shared.onDownload), shared, runners);
}

}  // namespace reprise::pipeline
