#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/pipeline.h"

// The structure of a pipeline, and the part of it that a request needs. Nothing here loads or runs anything.
namespace reprise::pipeline {

inline constexpr size_t kMaxStages = 64;
inline constexpr size_t kMaxPorts = 32;  // a stage's inputs, and again its outputs
inline constexpr size_t kMaxNameBytes = 64;
inline constexpr int kMaxBatch = 256;
inline constexpr int kMaxSeq = 1 << 24;
inline constexpr int kMaxLane = 63;

inline constexpr std::string_view kRequestPrefix = "request:";
inline constexpr std::string_view kHubPrefix = "hf:";

using StageSet = std::bitset<kMaxStages>;

struct PortAddress {
  size_t stage = 0;
  size_t port = 0;  // among its `emits`
};

// A checked stage. Its ports have their `binding` filled in, and `terminal` set however the file said so.
struct Node : StageConfig {
  struct Source {
    std::optional<PortAddress> port;  // or else a field of the request
    std::optional<PortKind> kind;     // where the runner states one
    bool gathered = false;            // published only once it is complete
  };
  std::vector<Source> sources;  // for each input

  std::string portName(size_t port) const { return id + ":" + emits[port].id; }
  bool hasTerminal(PortKind wanted) const;
};

// Each node comes after those that it reads.
using Graph = std::vector<Node>;

Graph buildGraph(const PipelineConfig& config, const Runners& runners);

// JSON is text, so either kind serves for the other.
bool kindsAgree(PortKind one, PortKind other);

// Where a terminal port's rows go; null where the caller attached nothing for it.
StreamChannel* sinkFor(const Node& node, size_t port, const Request& request);

// The stages that the request's fields make possible and its sinks need. Throws for a request that cannot run.
StageSet planRoute(const Graph& graph, const Request& request);

// Calls `work`, and puts the stage's id before the message of what it throws.
void inStage(std::string_view id, const std::function<void()>& work);
Error stageError(std::string_view id, const Error& cause);

}  // namespace reprise::pipeline
