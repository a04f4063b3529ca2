#include "pipeline/wiring.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"

namespace reprise::pipeline {
namespace {

struct SinkKind {
  PortKind kind;
  const char* name;
  Sink* StageExecContext::*member;
};
constexpr std::array kSinkKinds = {SinkKind{PortKind::kText, "textSink", &StageExecContext::textSink},
                                   SinkKind{PortKind::kAudio, "audioSink", &StageExecContext::audioSink},
                                   SinkKind{PortKind::kImage, "videoSink", &StageExecContext::videoSink}};

constexpr size_t kWidestInletBytes = size_t{256} << 20;

// A page of text, or three seconds of speech.
size_t channelBytes(PortKind kind) { return kind == PortKind::kText ? size_t{4} << 10 : size_t{256} << 10; }

// A whole value is gathered in its outlet, so even text gets much room there.
size_t stagingBytes(PortKind kind, bool stream) { return channelBytes(stream ? kind : PortKind::kAudio); }

struct InletPlan {
  size_t streamBytes = 0;
  PortKind kind = PortKind::kText;
};

// Any field of a request may arrive in chunks. Where the runner states no kind, it is sized for audio.
InletPlan planInlet(const Graph& graph, const Node::Source& source) {
  if (!source.port) {
    const PortKind kind = source.kind.value_or(PortKind::kAudio);
    return {channelBytes(kind), kind};
  }
  const PortConfig& port = graph[source.port->stage].emits[source.port->port];
  return {port.transport == Transport::kChunkStream ? channelBytes(port.kind) : 0, port.kind};
}

}  // namespace

std::optional<PortValue> Inlet::unread() const {
  if (!connected || !published()) return std::nullopt;
  if (whole) {
    PortValue value = consumed > 0 ? whole->slice(consumed, whole->rows() - consumed) : *whole;
    value.complete |= closed;
    return value;
  }
  PortValue value = queue.view();
  value.complete = closed;
  return value;
}

bool Inlet::published() const {
  if (!connected || closed) return true;
  return whole ? whole->complete || (whole->rows() > 0 && !gathered) : queue.started() && !gathered;
}

int64_t Inlet::offer(const PortValue& rows) {
  if (abandoned) return rows.rows();
  while (gathered && rows.bytes() > queue.room()) {
    if (queue.widen(kWidestInletBytes)) continue;
    fail(ErrorKind::kCapacity, "a stream of {} that a stage needs whole has passed {}. Send less in one request.",
         toString(rows.kind), formatBytes(kWidestInletBytes));
  }
  const PortValue part = queue.fitting(rows);
  queue.push(part);
  full = part.rows() < rows.rows();
  news |= part.rows() > 0;
  return part.rows();
}

Outlet::Outlet(std::string name, PortKind kind, bool stream)
    : name_(std::move(name)), kind_(kind), stream_(stream), staged_(stagingBytes(kind, stream), kind) {}

void Outlet::checkKind(const PortValue& value) const {
  if (kindsAgree(value.kind, kind_)) return;
  fail(ErrorKind::kInvalidInput, "\"{}\" carries {}, but was given {}.", name_, toString(kind_), toString(value.kind));
}

void Outlet::send(const PortValue& rows) {
  if (rows.bytes() == 0) return;
  checkKind(rows);
  staged_.push(rows);
  fresh_ = true;
}

// Nothing drains a whole value before its end, so its memory grows instead.
size_t Outlet::room() const { return stream_ ? staged_.room() : channelBytes(kind_); }

void Outlet::reset() {
  staged_.clear();
  bound_.reset();
  readers_.clear();
  fresh_ = ended_ = false;
}

void Outlet::disconnectSink() {
  std::erase_if(readers_, [](const Reader& reader) { return reader.sink.has_value(); });
}

bool Outlet::collect(const PortValue* bound) {
  if (bound != nullptr) {
    checkKind(*bound);
    if (staged_.started()) fail(ErrorKind::kInvalidInput, "\"{}\" was both bound and sent to. Do only one.", name_);
    if (bound_ && bound->rows() < bound_->rows()) {
      fail(ErrorKind::kInvalidInput,
           "\"{}\" was bound with fewer rows than before. Bind all rows so far, or send each chunk.", name_);
    }
    fresh_ = !bound_ || bound->rows() > bound_->rows() || bound->complete != bound_->complete;
    bound_ = *bound;
  }
  return std::exchange(fresh_, false);
}

bool Outlet::fillFrom(const ChannelEnd& source, bool anyKind) {
  if (ended_ || !staged_.empty()) return false;
  ended_ = source.moveTo(staged_);
  if (!anyKind && !staged_.empty()) checkKind(staged_.view());
  return ended_ || !staged_.empty();
}

// A value that was sent in pieces is whole only at the end.
void Outlet::share(Inlet& inlet) const {
  if (!bound_ && !ended_) return;
  const PortValue now = rows();
  inlet.news |= !inlet.whole || now.rows() != inlet.whole->rows() || now.complete != inlet.whole->complete ||
                ended_ != inlet.closed;
  inlet.whole = now;
  inlet.closed = ended_;
}

// True where the reader took any rows.
bool Outlet::copy(Reader& reader) const {
  int64_t taken = 0;
  if (behind(reader)) {
    const PortValue rest = rows().slice(reader.taken, rows().rows() - reader.taken);
    taken = reader.sink ? reader.sink->offer(rest) : reader.inlet->offer(rest);
    reader.taken += taken;
  }
  if (reader.inlet != nullptr && ended_ && !behind(reader))
    reader.inlet->news |= !std::exchange(reader.inlet->closed, true);
  return taken > 0;
}

bool Outlet::deliver() {
  bool sinkHasNews = false;
  for (Reader& reader : readers_) {
    if (reader.inlet != nullptr && !stream_) {
      share(*reader.inlet);
    } else if (copy(reader) && reader.sink) {
      sinkHasNews = true;
    }
  }
  if (stream_ && !staged_.empty() && !backedUp()) {
    staged_.drop(staged_.view().rows());
    for (Reader& reader : readers_) reader.taken = 0;
  }
  return sinkHasNews;
}

bool Outlet::behind(const Reader& reader) const {
  return (stream_ || (reader.sink && ended_)) && reader.taken < rows().rows();
}

bool Outlet::backedUp() const {
  return std::ranges::any_of(readers_, [&](const Reader& reader) { return behind(reader); });
}

bool Outlet::waitsForSink() const {
  return std::ranges::any_of(readers_, [&](const Reader& reader) { return reader.sink && behind(reader); });
}

Wiring::Wiring(const Graph& graph, const Node& node) : node_(node) {
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const auto [streamBytes, kind] = planInlet(graph, node.sources[input]);
    inlets_.emplace_back(streamBytes, kind, node.sources[input].gathered);
    in.entries_.push_back({.name = node.inputs[input].name});
  }
  outlets_.reserve(node.emits.size() + kSinkKinds.size());
  for (const PortConfig& port : node.emits) {
    Outlet& outlet = outlets_.emplace_back(port.binding, port.kind, port.transport == Transport::kChunkStream);
    out.entries_.push_back({.name = port.binding, .outlet = &outlet});
  }
  for (const SinkKind& sink : kSinkKinds) {
    if (node.hasTerminal(sink.kind)) outlets_.emplace_back(sink.name, sink.kind, true);
  }
}

size_t Wiring::storageBytes(const Graph& graph, const Node& node) {
  size_t limits = 0;
  for (const Node::Source& source : node.sources) limits += planInlet(graph, source).streamBytes;
  for (const PortConfig& port : node.emits) {
    limits += stagingBytes(port.kind, port.transport == Transport::kChunkStream) +
              (port.terminal ? channelBytes(port.kind) : 0);
  }
  return RowQueue::storageBytes(limits);
}

void Wiring::reset() {
  for (Inlet& inlet : inlets_) {
    inlet.connected = inlet.full = inlet.closed = inlet.news = inlet.abandoned = false;
    inlet.whole.reset();
    inlet.consumed = 0;
    inlet.queue.clear();
  }
  for (Outlet& outlet : outlets_) outlet.reset();
  in.clear();
  out.clear();
}

void Wiring::attach(size_t port, StreamChannel& sink, StageExecContext& context) {
  outlets_[port].connect(sink);
  const auto kind = std::ranges::find(kSinkKinds, outlets_[port].kind(), &SinkKind::kind);
  if (kind == kSinkKinds.end() || context.*kind->member != nullptr) return;
  Outlet& direct =
      *std::ranges::find(outlets_.begin() + std::ssize(node_.emits), outlets_.end(), kind->kind, &Outlet::kind);
  direct.connect(sink);
  context.*kind->member = &direct;
}

bool Wiring::inputsPublished() const { return std::ranges::all_of(inlets_, &Inlet::published); }

bool Wiring::hasNews() const { return std::ranges::any_of(inlets_, &Inlet::news); }

bool Wiring::widenInlets() {
  bool widened = false;
  for (Inlet& inlet : inlets_) widened |= inlet.full && inlet.queue.widen(kWidestInletBytes);
  return widened;
}

void Wiring::beforeCall() {
  for (size_t input = 0; input < inlets_.size(); ++input) {
    in.entries_[input].value = inlets_[input].unread();
    inlets_[input].news = false;
  }
}

Wiring::Effect Wiring::afterCall() {
  Effect effect;
  for (size_t input = 0; input < inlets_.size(); ++input) {
    const int64_t rows = std::exchange(in.entries_[input].consumed, 0);
    if (rows == 0) continue;
    effect.consumed = true;
    if (Inlet& inlet = inlets_[input]; inlet.whole) {
      inlet.consumed += rows;
    } else {
      inlet.queue.drop(std::min(rows, inlet.queue.view().rows()));
    }
  }
  const std::span<Outlet> ports = std::span(outlets_).first(node_.emits.size());
  for (Outlet& port : ports) effect.gave |= port.collect(out.find(port.name()));
  for (Outlet& direct : std::span(outlets_).subspan(ports.size())) {
    if (!direct.collect(nullptr)) continue;
    effect.gave = true;
    // The caller would otherwise get the same rows twice.
    for (Outlet& port : ports) {
      if (port.kind() == direct.kind()) port.disconnectSink();
    }
  }
  return effect;
}

void Wiring::end() {
  for (Inlet& inlet : inlets_) inlet.abandoned = true;
  for (Outlet& outlet : outlets_) outlet.end();
}

bool Wiring::deliver() {
  bool sinkHasNews = false;
  for (Outlet& outlet : outlets_) sinkHasNews |= outlet.deliver();
  return sinkHasNews;
}

bool Wiring::backedUp() const { return std::ranges::any_of(outlets_, &Outlet::backedUp); }

bool Wiring::waitsForSink() const { return std::ranges::any_of(outlets_, &Outlet::waitsForSink); }

}  // namespace reprise::pipeline
