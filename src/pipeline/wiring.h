#pragma once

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

// One input of one request.
struct Inlet {
  Inlet(size_t streamBytes, PortKind kind, bool isGathered) : gathered(isGathered), queue(streamBytes, kind) {}

  // Null where the stage runs without it.
  std::optional<PortValue> unread() const;
  bool published() const;
  // Takes the first rows that fit, and gives their number.
  int64_t offer(const PortValue& rows);

  bool gathered;  // its stage sees none of it before the end
  bool connected = false;
  std::optional<PortValue> whole;  // another's memory: a field of the request, or a value from the same lane
  int64_t consumed = 0;            // of `whole`
  RowQueue queue;                  // or else a stream
  bool full = false;               // its producer has rows that did not fit
  bool closed = false;
  bool news = false;       // rows or the end have come since its stage's last call began
  bool abandoned = false;  // its stage has finished, so rows for it are dropped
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
  // True where a sink has news.
  bool deliver();

  const std::string& name() const { return name_; }
  PortKind kind() const { return kind_; }
  bool ended() const { return ended_; }
  bool hasReaders() const { return !readers_.empty(); }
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
  void share(Inlet& inlet) const;
  bool copy(Reader& reader) const;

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
  bool hasNews() const;
  // Makes more room in the inlets that are full. False where none can grow.
  bool widenInlets();
  void beforeCall();
  struct Effect {
    bool consumed = false;
    bool gave = false;
  };
  Effect afterCall();
  void end();

  bool deliver();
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
