#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/config.h"
#include "reprise/error.h"

// Models and other stages, joined into one streaming request. See docs/pipeline.md.
namespace reprise::pipeline {

using Json = nlohmann::ordered_json;  // include <nlohmann/json.hpp> to use one
using Stream = void*;                 // a device's stream; null on the CPU
using RequestId = uint64_t;

enum class FinishReason : uint8_t { kCompleted, kCancelled, kFailed };
enum class OnMissing : uint8_t { kFail, kSkip, kPrune };
enum class PortKind : uint8_t { kText, kEmbeds, kHidden, kCodec, kAudio, kImage, kRequest };
enum class StageKind : uint8_t { kHost, kEngine, kAutoregressive, kIterative };
enum class StageStatus : uint8_t { kMore, kDone, kBlocked, kFailed };
enum class Transport : uint8_t { kDeviceTensor, kHostValue, kChunkStream };

// As the file and the report write them.
const char* toString(FinishReason reason);
const char* toString(OnMissing onMissing);
const char* toString(PortKind kind);
const char* toString(StageKind kind);
const char* toString(StageStatus status);
const char* toString(Transport transport);

// Values

// Up to six sizes, kept with no allocation.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes);

  size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  int64_t& operator[](size_t axis) { return sizes_[axis]; }
  int64_t operator[](size_t axis) const { return sizes_[axis]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }
  bool operator==(const Shape&) const = default;

 private:
  std::array<int64_t, 6> sizes_{};
  size_t rank_ = 0;
};

// A view of host or device memory. The first axis counts its rows, and a stream grows along it.
//   text, request   [bytes] of UTF-8; a request is JSON
//   audio           [samples] of float, or for several channels [samples, channels]
//   image           [frames, height, width, 3] of bytes
//   the others      [rows, ...], as their two stages agree
struct PortValue {
  const void* data = nullptr;
  Shape shape;
  PortKind kind = PortKind::kText;
  size_t elementBytes = 1;
  bool complete = true;  // false while more rows may come
  int rate = 0;          // samples or frames in a second

  int64_t rows() const { return shape.empty() ? 0 : shape[0]; }
  size_t rowBytes() const;
  size_t bytes() const { return static_cast<size_t>(rows()) * rowBytes(); }
  PortValue slice(int64_t firstRow, int64_t count) const;

  std::string_view text() const { return {static_cast<const char*>(data), bytes()}; }
  template <class T>
  std::span<const T> as() const {
    return {static_cast<const T*>(data), bytes() / sizeof(T)};
  }
};

PortValue textValue(std::string_view text);
PortValue jsonValue(std::string_view json);
PortValue audioValue(std::span<const float> samples, int sampleRate);
PortValue imageValue(std::span<const uint8_t> rgb, int width, int height, int frameRate = 0);

// Where a stage sends rows.
class Sink {
 public:
  virtual ~Sink() = default;
  // Copies the rows. It never waits: while the reader is behind, the executor holds back the stage's next step.
  virtual void send(const PortValue& rows) = 0;
  // The bytes that this step can still send with no allocation. A step starts with the whole size of a channel.
  virtual size_t room() const = 0;
};

class Outlet;

// Named values: a stage's inputs, its outputs, or a request's fields.
class PortBindings {
 public:
  // As an output, this publishes a view, which must stay valid until the request's slot is reset or prepared again.
  // To grow it, bind all rows so far again.
  void bind(std::string_view name, const PortValue& value);
  // Null for an input that was skipped.
  const PortValue* find(std::string_view name) const;
  const PortValue& at(std::string_view name) const;
  void clear();
  std::vector<std::string> names() const;

  // Drops the first rows of an input. Until then they stay in its value, and take up room in its channel.
  void consume(std::string_view name, int64_t rows);

  // Sink's two calls, for an output. What is sent to a port that the file does not list is dropped.
  void send(std::string_view name, const PortValue& rows);
  size_t room(std::string_view name) const;
  // Whether a stage or a sink takes this output in this request.
  bool wanted(std::string_view name) const;

 private:
  friend class Wiring;
  struct Entry {
    std::string name;
    std::optional<PortValue> value;
    int64_t consumed = 0;
    Outlet* outlet = nullptr;
  };
  std::vector<Entry> entries_;
};

// A request's overrides: an empty object where the input is absent. Throws where it is no JSON object.
Json jsonInput(const PortBindings& in, std::string_view name);

// Stages

// Tells a stage that its request was cancelled or has failed. Any thread may call it.
class AbandonToken {
 public:
  void request();
  bool requested() const { return requested_; }
  // Also forgets every `wake`. Once it returns, none is running.
  void reset();
  // `wake` runs once, on the thread that requests, or here and now if that has happened. The executor forgets it
  // before `finish`.
  void onRequest(std::function<void()> wake);

 private:
  std::atomic<bool> requested_ = false;
  std::recursive_mutex mutex_;
  std::vector<std::function<void()>> wakes_;
};

// The stages that a request runs, each after those that it reads.
struct Route {
  std::vector<std::string> stages;

  bool contains(std::string_view stage) const;
  bool operator==(const Route&) const = default;
};

// One request, as one stage sees it.
struct RequestSlot {
  RequestId requestId = 0;
  int batchSlot = 0;  // below the stage's maxBatch, and this request's alone from `admit` to its end
  Route route;
  AbandonToken abandon;
  PortBindings payload;  // under names such as "request:messages"
};

struct StageExecContext {
  RequestSlot& slot;
  PortBindings& in;
  PortBindings& out;
  Stream stream = nullptr;

  // Null unless the stage has a terminal port of that kind and the caller attached a channel. What the port carries
  // goes there by itself, unless the stage sends to the sink.
  Sink* textSink = nullptr;
  Sink* audioSink = nullptr;
  Sink* videoSink = nullptr;

  // A step that waits for something outside the pipeline sets `awaiting` and returns kBlocked. Any thread may call
  // `wake`, until `finish` returns, to have it stepped again.
  bool awaiting = false;
  std::function<void()> wake;

  // The cause, for a step that gives this member kFailed.
  std::optional<Error> error;
};

// Told of a download's progress. Returning false stops it.
using DownloadWatcher = std::function<bool(std::string_view file, uint64_t doneBytes, uint64_t totalBytes)>;

// What the stages of one or more pipelines have in common. It must outlive them.
struct SharedResources {
  RuntimeConfig runtime;  // for every model, but for `model` itself. Its `memoryBytes` limits all stages together
  DownloadWatcher onDownload;
  std::map<int, Stream> streams;  // by lane
  // Told how far each model of a video stage has loaded, in bytes. Returning false stops that.
  std::function<bool(uint64_t done, uint64_t total)> onLoad;

  // `runtime.threads`, or else the cores that the process may use.
  int threads() const;
  // Calls `work` once that many cores are free, so that lanes take turns on them. Reprise's models take their own
  // turns: `work` must not call one.
  void withCores(const std::function<void()>& work) const;
  // A stage that is loading states the most that it will ever take, before it takes it. Throws past the limit.
  void claimMemory(uint64_t bytes);
  // What the process held at the first claim, and every claim.
  uint64_t claimedBytes = 0;
};

struct StageInitContext {
  const Json& config;                 // an object, valid during the call
  std::filesystem::path artifactDir;  // resolved and checked; a file for a GGUF; empty where the stage names none
  SharedResources* shared = nullptr;
  Stream stream = nullptr;
  int maxBatch = 1;
  int maxSeq = 0;  // 0 where the file gives none
  // With Runner::fillsMemory: its even share of what the other stages have left. 0 where there is no limit.
  uint64_t memoryShareBytes = 0;
};

// One computation. After `preallocate`, every call comes from its lane's thread. It keeps each request's state under
// `slot.batchSlot`.
class IStage {
 public:
  virtual ~IStage() = default;

  // Claims every buffer, for maxBatch by maxSeq.
  virtual void preallocate() {}
  // False or a throw refuses the request, before any stage has prepared it, and no `finish` follows. Only the inputs
  // that come whole from the request are bound.
  virtual bool admit(const StageExecContext& /*ctx*/, std::string& /*reason*/) { return true; }
  // Called once each input has its first rows or is complete: see Runner::Port::whole. It starts the slot afresh. A
  // throw fails that request.
  virtual void prepare(StageExecContext& /*ctx*/) {}
  // After a kBlocked step that consumed and gave nothing, the next comes when an input has news, or at `ctx.wake`.
  virtual StageStatus step(StageExecContext& ctx) = 0;
  // One step for all ready members, which share a route. `statuses` has a place for each. A throw fails them all.
  // The default steps one member, and refuses more.
  virtual void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses);
  // Runs once for each admitted request, even one that ended before `prepare`. It may send a closing chunk, and then
  // the outputs are complete.
  virtual void finish(StageExecContext& /*ctx*/, FinishReason /*reason*/) {}
  // An object about that request alone, read after `finish`.
  virtual Json diagnostics(const RequestSlot& slot) const;
  // Drops the state of requests. Called whenever the stage's last member has left.
  virtual void reset() {}

 protected:
  // A `stepCohort` for a stage that gains nothing from a batch. A throw in `step` fails that member alone.
  void stepInTurn(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses);
};

// The file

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

// Makes one kind of stage. All but `create` is optional.
struct Runner {
  std::function<std::unique_ptr<IStage>(const StageInitContext&)> create;

  // Where they are listed, a file may name no others, and must give each its kind.
  struct Port {
    std::string name;
    PortKind kind = PortKind::kText;
    // These are for inputs.
    bool required = false;
    bool whole = false;  // `prepare` waits for all of it, as it always does for JSON, the kind kRequest
  };
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool needsArtifact = false;
  // Throws for a wrong `config`, before any model loads.
  std::function<void(const Json& config)> checkConfig;
  // Gives the folder of a hub name, downloading what it lacks. The default fetches a model.
  std::function<std::filesystem::path(const std::string& name, const Json& config, const DownloadWatcher&)> fetch;
  // It sizes itself to the memory that is left, and so loads after the others.
  bool fillsMemory = false;
  // The bytes that such a stage would claim, or with `fillsMemory` the least. It loads nothing, so that a pipeline
  // which does not fit is refused at once.
  std::function<uint64_t(const StageInitContext&)> measure;
};

using Runners = std::map<std::string, Runner, std::less<>>;

// Those that docs/pipeline.md lists. Add your own to the result.
Runners builtinRunners();

// Both check the structure, load no model, and throw an Error that names the stage, the key and the value.
PipelineConfig readPipelineFile(const std::filesystem::path& file, const Runners& runners = builtinRunners());
void checkPipeline(const PipelineConfig& config, const Runners& runners = builtinRunners());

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

  struct Details;
  std::shared_ptr<const Details> details;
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
