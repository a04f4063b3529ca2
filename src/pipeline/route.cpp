#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/utf8.h"
#include "base/words.h"
#include "pipeline/channel_end.h"
#include "pipeline/graph.h"

namespace reprise::pipeline {
namespace {

void checkField(const std::string& name) {
  if (name.starts_with(kRequestPrefix)) return;
  fail(ErrorKind::kInvalidInput, "the request's field \"{0}\" lacks its prefix. Call it \"request:{0}\".",
       printable(name));
}

void checkRequest(const Graph& graph, const Request& request) {
  for (const std::string& name : request.payload.names()) {
    checkField(name);
    const PortValue& value = request.payload.at(name);
    if (value.data == nullptr && value.bytes() > 0) {
      fail(ErrorKind::kInvalidInput, "{} has rows but no data.", printable(name));
    }
  }
  for (const auto& [name, channel] : request.streams) {
    checkField(name);
    if (channel == nullptr || request.payload.find(name) != nullptr) {
      fail(ErrorKind::kInvalidInput, "the stream {} must have a channel, and no value in the payload.",
           printable(name));
    }
  }
  std::vector<std::string> terminals;
  for (const Node& node : graph) {
    for (size_t port = 0; port < node.emits.size(); ++port) {
      if (node.emits[port].terminal) terminals.push_back(node.portName(port));
      if (StreamChannel* sink = sinkFor(node, port, request); sink != nullptr && ChannelEnd(*sink).closed()) {
        fail(ErrorKind::kInvalidInput,
             "the sink for {} is closed, so all would be lost. Give each request a new channel.", node.portName(port));
      }
    }
  }
  for (const auto& [name, channel] : request.portSinks) {
    if (std::ranges::count(terminals, name) > 0) continue;
    fail(ErrorKind::kInvalidInput, "a sink is attached to \"{}\", but the terminals are {}.", printable(name),
         listed(terminals));
  }
}

bool feedsSink(const Node& node, const Request& request) {
  for (size_t port = 0; port < node.emits.size(); ++port) {
    if (sinkFor(node, port, request) != nullptr) return true;
  }
  return false;
}

// Which stages a request's fields prune.
class Possibilities {
 public:
  Possibilities(const Graph& graph, const Request& request) : request_(request) {
    for (const Node& node : graph) {
      std::string lack;
      for (size_t input = 0; input < node.inputs.size() && lack.empty(); ++input) {
        if (node.inputs[input].onMissing == OnMissing::kPrune) lack = lackOf(node, input);
      }
      prunedBy_.push_back(lack);
    }
  }

  // These give the field of the request that is to blame, or else nothing.
  const std::string& prunedBy(size_t stage) const { return prunedBy_[stage]; }
  std::string lackOf(const Node& node, size_t input) const {
    if (const std::optional<PortAddress>& port = node.sources[input].port) return prunedBy_[port->stage];
    const std::string& field = node.inputs[input].from;
    return request_.payload.find(field) != nullptr || request_.streams.contains(field) ? "" : field;
  }

 private:
  const Request& request_;
  std::vector<std::string> prunedBy_;
};

void checkInput(const Node& node, size_t input, const std::string& lack, const Request& request) {
  const InputConfig& config = node.inputs[input];
  if (!lack.empty() && config.onMissing == OnMissing::kFail) {
    fail(ErrorKind::kInvalidInput, "the request lacks {}, which the stage \"{}\" needs for its input \"{}\".", lack,
         node.id, config.name);
  }
  const PortValue* value = request.payload.find(config.from);
  const std::optional<PortKind>& wanted = node.sources[input].kind;
  if (value != nullptr && wanted && !kindsAgree(*wanted, value->kind)) {
    fail(ErrorKind::kInvalidInput, "{} is {}, but the stage \"{}\" takes {} there.", config.from, toString(value->kind),
         node.id, toString(*wanted));
  }
}

}  // namespace

StreamChannel* sinkFor(const Node& node, size_t port, const Request& request) {
  if (!node.emits[port].terminal) return nullptr;
  if (const auto own = request.portSinks.find(node.portName(port)); own != request.portSinks.end()) return own->second;
  const PortKind kind = node.emits[port].kind;
  if (kind == PortKind::kText) return request.textSink;
  if (kind == PortKind::kAudio) return request.audioSink;
  return kind == PortKind::kImage ? request.videoSink : nullptr;
}

StageSet planRoute(const Graph& graph, const Request& request) {
  checkRequest(graph, request);
  const Possibilities possible(graph, request);
  StageSet route;
  std::set<std::string> lacking;
  for (size_t stage = graph.size(); stage-- > 0;) {
    const Node& node = graph[stage];
    if (!route[stage] && !feedsSink(node, request)) continue;
    if (!possible.prunedBy(stage).empty()) {
      lacking.insert(possible.prunedBy(stage));
      continue;
    }
    route.set(stage);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::string lack = possible.lackOf(node, input);
      checkInput(node, input, lack, request);
      if (lack.empty() && node.sources[input].port) route.set(node.sources[input].port->stage);
    }
  }
  if (route.any()) return route;
  if (lacking.empty()) {
    fail(ErrorKind::kInvalidInput, "no terminal port has a sink, so no stage would run. Attach a channel for one.");
  }
  fail(ErrorKind::kInvalidInput, "the request lacks {}, without which no stage gives what it asks for.",
       listed(lacking, " or "));
}

}  // namespace reprise::pipeline
