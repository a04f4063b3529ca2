#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "reprise/pipeline.h"

// Pipelines of stages whose methods a test writes on the spot.
namespace reprise::pipeline::testing {

using Context = StageExecContext;
using Cohort = std::vector<StageExecContext*>;
using Strings = std::vector<std::string>;

// Passes the input "in" on to the output "out".
inline StageStatus relay(Context& ctx) {
  const PortValue value = ctx.in.at("in");
  ctx.out.send("out", value);
  ctx.in.consume("in", value.rows());
  return value.complete ? StageStatus::kDone : StageStatus::kBlocked;
}

// For a stage that goes on until it is stopped.
inline StageStatus awaitForever(Context& ctx) {
  ctx.awaiting = true;
  return StageStatus::kBlocked;
}

// A count that other threads wait on.
class Signal {
 public:
  void raise() {
    const std::lock_guard lock(mutex_);
    ++count_;
    raised_.notify_all();
  }
  // The limit only turns a hang into a failure.
  bool await(int count = 1) {
    std::unique_lock lock(mutex_);
    return raised_.wait_for(lock, std::chrono::seconds(60), [&] { return count_ >= count; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable raised_;
  int count_ = 0;
};

struct Script {
  StageConfig config;
  std::function<void(const StageInitContext&)> init;
  std::function<bool(const Context&, std::string&)> admit;
  std::function<void(Context&)> prepare;
  std::function<StageStatus(Context&)> step = relay;
  std::function<void(const Cohort&, std::vector<StageStatus>&)> stepCohort;
  std::function<void(Context&, FinishReason)> finish;
  std::function<Json(const RequestSlot&)> diagnostics;
  std::vector<Runner::Port> ports;  // the inputs that its runner states
  bool batches = true;              // false leaves it IStage's own stepCohort
  bool logs = true;
  Strings calls;  // such as "prepare 1" or "finish 1 cancelled", with the request's id

  Strings callsOf(std::string_view method) const {
    Strings found;
    std::ranges::copy_if(calls, std::back_inserter(found),
                         [&](const std::string& call) { return call.starts_with(method); });
    return found;
  }
};

class ScriptedStage : public IStage {
 public:
  explicit ScriptedStage(Script& script) : script_(script) {}

  void preallocate() override { script_.calls.emplace_back("preallocate"); }
  bool admit(const Context& ctx, std::string& reason) override {
    log("admit", ctx.slot);
    return !script_.admit || script_.admit(ctx, reason);
  }
  void prepare(Context& ctx) override {
    log("prepare", ctx.slot);
    if (script_.prepare) script_.prepare(ctx);
  }
  StageStatus step(Context& ctx) override {
    log("step", ctx.slot);
    return script_.step(ctx);
  }
  void stepCohort(const Cohort& members, std::vector<StageStatus>& statuses) override {
    if (script_.stepCohort) return script_.stepCohort(members, statuses);
    if (!script_.batches) return IStage::stepCohort(members, statuses);
    stepInTurn(members, statuses);
  }
  void finish(Context& ctx, FinishReason reason) override {
    log("finish", ctx.slot, toString(reason));
    if (script_.finish) script_.finish(ctx, reason);
  }
  Json diagnostics(const RequestSlot& slot) const override {
    log("diagnostics", slot);
    return script_.diagnostics ? script_.diagnostics(slot) : IStage::diagnostics(slot);
  }
  void reset() override { script_.calls.emplace_back("reset"); }

 private:
  void log(const char* method, const RequestSlot& slot, const char* detail = nullptr) const {
    if (!script_.logs) return;
    script_.calls.push_back(method + (" " + std::to_string(slot.requestId)) +
                            (detail ? " " + std::string(detail) : ""));
  }

  Script& script_;
};

// A request with a text, and the channels that it may use.
struct Asking {
  explicit Asking(std::string asked = "hello") : text(std::move(asked)) {
    request.payload.bind("request:text", textValue(text));
    request.textSink = &sink;
  }
  std::string answer() { return std::string(sink.read().text()); }

  std::string text;
  StreamChannel sink;
  Request request;
};

class Rig {
 public:
  // A stage that reads "in" from there, and has the stream of text "out".
  Script& add(const std::string& id, const std::string& from = "request:text", int lane = 0) {
    Script& script = scripts_[id];
    script.config = {.id = id,
                     .runner = id,
                     .inputs = {{"in", from}},
                     .emits = {{.id = "out", .transport = Transport::kChunkStream}},
                     .streamLane = lane};
    order_.push_back(id);
    return script;
  }
  // The same, with "out" as a terminal.
  Script& addLast(const std::string& id, const std::string& from = "request:text", int lane = 0) {
    Script& script = add(id, from, lane);
    script.config.emits[0].terminal = true;
    return script;
  }

  Pipeline& pipeline() {
    if (pipeline_) return *pipeline_;
    PipelineConfig config{.folder = folder};
    Runners runners;
    for (const std::string& id : order_) {
      Script& script = scripts_.at(id);
      config.stages.push_back(script.config);
      runners[id].inputs = script.ports;
      runners[id].create = [&script](const StageInitContext& init) {
        if (script.init) script.init(init);
        return std::make_unique<ScriptedStage>(script);
      };
    }
    return pipeline_.emplace(config, shared, runners);
  }
  void destroy() { pipeline_.reset(); }

  // Runs them together.
  std::vector<Result> runAll(const std::vector<Request>& requests) {
    std::vector<RequestId> ids;
    for (const Request& request : requests) ids.push_back(pipeline().submit(request));
    pipeline().run();
    std::vector<Result> results;
    for (const RequestId id : ids) results.push_back(pipeline().take(id));
    return results;
  }
  Result run(const Request& request) { return runAll({request}).front(); }

  SharedResources shared;
  std::filesystem::path folder;

 private:
  std::map<std::string, Script> scripts_;
  Strings order_;
  std::optional<Pipeline> pipeline_;
};

inline std::string errorOf(const Result& result) { return result.error ? result.error->what() : ""; }

}  // namespace reprise::pipeline::testing
