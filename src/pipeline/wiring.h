#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/channel_end.h"
#include "pipeline/graph.h"
#include "pipeline/row_queue.h"
#include "reprise/pipeline.h"

// How rows get from one stage to the next. A stage touches its own outlets during a call, and reads the rows that its
// inlets held when the call began. All else happens under the executor's lock.
namespace reprise::pipeline {

size_t channelBytes(PortKind kind);

// One input of one request.
struct Inlet {
  explicit Inlet(size_t streamBytes, PortKind kind) : queue(streamBytes, kind) {}

  // Null where the stage runs without it.
  std::optional<PortValue> unread() const;
  bool published() const { return !connected || closed || whole || queue.started(); }

  bool connected = false;
  std::optional<PortValue> whole;  // another's memory: a field of the request, or a value from the same lane
  int64_t consumed = 0;            // of `whole`
  RowQueue queue;                  // or else a stream
  bool full = false;               // its producer has rows that did not fit
  bool closed = false;
  bool abandoned = false;  // its stage has finished, so rows for it are dropped
};

// What moving rows has changed.
struct Movement {
  bool stages = false;  // some stage may be able to go on
  bool caller = false;  // a sink has news
};

// One output of one request, with all who read it.
class Outlet final : public Sink {
 public:
  Outlet(std::string name, PortKind kind, bool stream);

  void send(const PortValue& rows) override;
  size_t room() const override;

  void reset();
  void connect(Inlet& inlet) { readers_.push_back({.inlet = &inlet}); }
  void connect(StreamChannel& sink) { readers_.push_back({.sink = ChannelEnd(sink)}); }
  void disconnectSink();

  // After a call of the stage, with what it has bound. True where it gave anything new.
  bool collect(const PortValue* bound);
  // For a field that arrives in chunks. True where it took any, or the end.
  bool fillFrom(const ChannelEnd& source, bool anyKind);
  void end() { ended_ = true; }
  void deliver(Movement& moved);

  const std::string& name() const { return name_; }
  PortKind kind() const { return kind_; }
  bool used() const { return staged_.started() || bound_; }
  bool ended() const { return ended_; }
  // Whether some reader, or some sink, has yet to take rows.
  bool backedUp() const;
  bool waitsForSink() const;

 private:
  struct Reader {
    Inlet* inlet = nullptr;
    std::optional<ChannelEnd> sink;
    int64_t taken = 0;  // of `rows()`
  };
  PortValue rows() const { return bound_ ? *bound_ : staged_.view(); }
  bool behind(const Reader& reader) const;
  void checkKind(const PortValue& value) const;
  void share(Inlet& inlet, Movement& moved) const;
  void copy(Reader& reader, Movement& moved) const;

  std::string name_;
  PortKind kind_;
  bool stream_;
  RowQueue staged_;
  std::optional<PortValue> bound_;
  std::vector<Reader> readers_;
  bool fresh_ = false;
  bool ended_ = false;
};

// The ports of one batch slot of one stage. It is made at load, and serves one request after another.
class Wiring {
 public:
  Wiring(const Graph& graph, const Node& node);
  Wiring(const Wiring&) = delete;
  Wiring& operator=(const Wiring&) = delete;

  static size_t storageBytes(const Graph& graph, const Node& node);

  // Cuts every connection of the last request.
  void reset();
  Inlet& inlet(size_t input) { return inlets_[input]; }
  Outlet& outlet(size_t port) { return outlets_[port]; }
  // Sends a terminal port to `sink`, and gives the stage its own way there.
  void attach(size_t port, StreamChannel& sink, StageExecContext& context);

  bool inputsPublished() const;
  // Makes more room in the inlets that are full. False where none can grow.
  bool widenInlets();
  void beforeCall();
  struct Effect {
    bool consumed = false;
    bool gave = false;
  };
  Effect afterCall();
  void end();

  void deliver(Movement& moved);
  bool backedUp() const;
  bool waitsForSink() const;

  PortBindings in;
  PortBindings out;

 private:
  const Node& node_;
  std::vector<Inlet> inlets_;
  std::vector<Outlet> outlets_;  // one for each port, and then one for each kind of sink that the stage may be given
};

}  // namespace reprise::pipeline
