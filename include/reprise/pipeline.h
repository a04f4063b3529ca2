#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/error.h"
#include "reprise/stage.h"

// Models and other stages, joined into one streaming request. See docs/pipeline.md.
namespace reprise::pipeline {

// The file

enum class OnMissing : uint8_t { kFail, kSkip, kPrune };
enum class StageKind : uint8_t { kHost, kEngine, kAutoregressive, kIterative };
enum class Transport : uint8_t { kDeviceTensor, kHostValue, kChunkStream };

// As the file writes them.
const char* toString(OnMissing onMissing);
const char* toString(StageKind kind);
const char* toString(Transport transport);

struct InputConfig {
  std::string name;
  std::string from;  // "stage:port" or "request:field"
  OnMissing onMissing = OnMissing::kFail;
};

struct PortConfig {
  std::string id;
  PortKind kind = PortKind::kText;
  Transport transport = Transport::kHostValue;
  std::string binding;  // the runner's own name for it; empty for `id`
  bool terminal = false;
};

struct StageConfig {
  std::string id;
  std::string runner;
  std::string artifact;  // a path in the pipeline's folder, or "hf:owner/name"
  StageKind kind = StageKind::kHost;
  std::vector<InputConfig> inputs;
  std::vector<PortConfig> emits;
  int maxBatch = 1;
  int maxSeq = 0;
  int streamLane = 0;
  std::string config = "{}";  // a JSON object
};

struct PipelineConfig {
  std::string label;
  std::vector<StageConfig> stages;
  std::vector<std::string> terminals;  // "stage:port"; a port that is marked `terminal` need not be listed
  // That of the file. Where it is empty, an artifact is any path or hub name, as RuntimeConfig::model is.
  std::filesystem::path folder;
};

using Runners = std::map<std::string, Runner, std::less<>>;

// Those that docs/pipeline.md lists. Add your own to the result.
Runners builtinRunners();

// Checks the structure and loads no model. It throws an Error that names the stage, the key and the value.
PipelineConfig readPipelineFile(const std::filesystem::path& file, const Runners& runners = builtinRunners());

// One stage, called as its runner is. Each input comes from the request's field of its name, and each output is a
// terminal stream.
PipelineConfig singleStage(const std::string& runner, const std::string& model, const std::string& config = "{}",
                           const Runners& runners = builtinRunners());

// The stages of a folder that holds a known multi-stage model, and nothing for any other path. `params` is the JSON
// object of the largest request to come, where the stages' sizes depend on it.
std::optional<PipelineConfig> knownPipeline(const std::filesystem::path& folder, const std::string& params = "{}");

// Requests

// Rows that were read from a channel.
struct Chunk {
  std::vector<std::byte> bytes;
  PortValue layout;  // with no data

  PortValue value() const;
  std::string_view text() const { return value().text(); }
  std::span<const float> samples() const { return value().as<float>(); }
  // Nothing comes after it.
  bool last() const { return layout.complete; }
};

// A queue between the caller and one request: a sink, or an input that arrives in chunks. Any thread may call it. The
// executor closes it when the request has no more use for it, so the next request needs a new one.
class StreamChannel {
 public:
  // It keeps all that is not read, so it can be read once the request has ended.
  StreamChannel();
  // It holds this much, or one row, and then holds its writer back.
  explicit StreamChannel(size_t capacityBytes);
  ~StreamChannel();
  StreamChannel(const StreamChannel&) = delete;
  StreamChannel& operator=(const StreamChannel&) = delete;

  // Waits for room. False once it is closed.
  bool write(const PortValue& rows);
  void close();

  // Waits for rows or the end, and takes all that is there. Text ends with a whole character.
  Chunk read();
  // The same, but gives no rows once the time is up. A timeout of 0 never waits.
  Chunk read(std::chrono::milliseconds timeout);

 private:
  friend class ChannelEnd;
  struct State;
  std::unique_ptr<State> state_;
};

// The memory and the channels that it points to are borrowed until the request is taken.
struct Request {
  PortBindings payload;                           // under names such as "request:messages"
  std::map<std::string, StreamChannel*> streams;  // fields that arrive in chunks, under the same names

  // Each takes every terminal port of its kind.
  StreamChannel* textSink = nullptr;
  StreamChannel* audioSink = nullptr;
  StreamChannel* videoSink = nullptr;
  std::map<std::string, StreamChannel*> portSinks;  // for one terminal "stage:port" of any kind, in place of those

  // Called when a sink has news and when the request has ended, on any thread. It must be quick, and must not call the
  // pipeline or a channel.
  std::function<void()> wake;
  bool trace = false;  // record each step, for Result::trace
};

// Times are seconds since the request was submitted.
struct StageTiming {
  std::string stage;
  int lane = 0;
  int64_t steps = 0;
  double startSeconds = 0;
  double firstOutputSeconds = 0;  // 0 where it gave none
  double endSeconds = 0;
  double busySeconds = 0;  // inside its methods
};

struct Result {
  RequestId requestId = 0;
  FinishReason reason = FinishReason::kCompleted;
  std::optional<Error> error;  // with kFailed
  Route route;
  std::vector<StageTiming> stages;  // in the route's order
  double queueSeconds = 0;
  double totalSeconds = 0;
  double executorSeconds = 0;  // between the stages' methods: choosing the next, moving rows and waking lanes

  // Each stage's object, under its id.
  Json diagnostics() const;
  // All of the above.
  Json report() const;
  // A timeline in the Trace Event format, which Perfetto opens.
  Json trace() const;

 private:
  friend class Run;
  struct Details;
  std::shared_ptr<const Details> details_;
};

// Loaded stages and their executor. Any thread may call it, and requests may join while others run.
class Pipeline {
 public:
  // Checks the structure, downloads what is missing, and loads every stage.
  Pipeline(const PipelineConfig& config, SharedResources& shared, const Runners& runners = builtinRunners());
  // Cancels the requests that have not ended.
  ~Pipeline();
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  // Queues a request. A bad one does not throw: it has ended, with the error in its result.
  [[nodiscard]] RequestId submit(Request request);
  // Runs until every request has ended.
  void run();
  // In place of `run`: returns at once, and from now on requests run as they come.
  void start();

  // Gives the result, and forgets the request. While the pipeline runs, it waits for the end. Otherwise a request that
  // never ran is cancelled, and no stage hears of it.
  Result take(RequestId id);
  // Whether `take` would return at once.
  bool finished(RequestId id) const;
  // Returns at once. Each stage stops with the step that it is in.
  void cancel(RequestId id);

  const PipelineConfig& config() const;
  // Throws for an unknown id.
  IStage& stage(std::string_view id) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise::pipeline
