#pragma once

#include <array>
#include <atomic>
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

// All that it takes to write a stage of a pipeline. <reprise/pipeline.h> includes it. See docs/pipeline.md.
namespace reprise::pipeline {

using Json = nlohmann::ordered_json;  // include <nlohmann/json.hpp> to use one
using Stream = void*;                 // a device's stream; null on the CPU
using RequestId = uint64_t;

enum class FinishReason : uint8_t { kCompleted, kCancelled, kFailed };
enum class PortKind : uint8_t { kText, kEmbeds, kHidden, kCodec, kAudio, kImage, kRequest };
enum class StageStatus : uint8_t { kMore, kDone, kBlocked, kFailed };

// As the file and the report write them.
const char* toString(FinishReason reason);
const char* toString(PortKind kind);
const char* toString(StageStatus status);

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

  // The sum of the claims, which only the library reads.
  class Claims {
    friend uint64_t& claimedBytes(SharedResources& shared);
    uint64_t bytes_ = 0;
  } claims;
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

}  // namespace reprise::pipeline
