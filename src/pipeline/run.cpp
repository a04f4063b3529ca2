#include "pipeline/run.h"

#include <algorithm>
#include <exception>
#include <new>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/words.h"
#include "engine/current_error.h"

namespace reprise::pipeline {
namespace {

using Phase = Member::Phase;

}  // namespace

Run::Run(RequestId id, Request request, const Graph& graph) : graph_(graph), request_(std::move(request)) {
  result_.requestId = id;
  try {
    stages_ = planRoute(graph, request_);
  } catch (const Error& error) {
    fail(error);
    return;
  }
  for (size_t stage = 0; stage < graph.size(); ++stage) {
    if (!stages_[stage]) continue;
    members_.emplace_back(*this, stage, members_.size());
    result_.route.stages.push_back(graph[stage].id);
    result_.stages.push_back({.stage = graph[stage].id, .lane = graph[stage].streamLane});
    details_->diagnostics.emplace_back(graph[stage].id, nullptr);
  }
  for (Member& member : members_) {
    member.slot.requestId = id;
    member.slot.route = result_.route;
    member.slot.payload = request_.payload;
  }
  if (request_.trace) details_->spans.reserve(Result::Details::kMaxSpans);
}

Member& Run::memberOf(size_t stage) { return *std::ranges::find(members_, stage, &Member::stage); }

void Run::connectInput(Member& member, size_t input) {
  const Node& node = graph_[member.stage];
  const std::string& from = node.inputs[input].from;
  Inlet& inlet = member.wiring->inlet(input);
  if (const std::optional<PortAddress>& port = node.sources[input].port) {
    if (!stages_[port->stage]) return;
    memberOf(port->stage).wiring->outlet(port->port).connect(inlet);
  } else if (const PortValue* value = request_.payload.find(from)) {
    inlet.whole = *value;
    inlet.closed = true;
  } else if (const auto stream = request_.streams.find(from); stream != request_.streams.end()) {
    const auto found = std::ranges::find_if(feeds_, [&](const Feed& other) { return other.outlet.name() == from; });
    Feed& feed =
        found != feeds_.end()
            ? *found
            : feeds_.emplace_back(Feed{ChannelEnd(*stream->second), Outlet(from, inlet.queue.view().kind, true),
                                       !node.sources[input].kind});
    feed.outlet.connect(inlet);
  } else {
    return;
  }
  inlet.connected = true;
}

void Run::connectSink(Member& member, size_t port) {
  StreamChannel* sink = sinkFor(graph_[member.stage], port, request_);
  if (sink == nullptr) return;
  member.wiring->attach(port, *sink, *member.context);
  const auto drain = std::ranges::find(drains_, ChannelEnd(*sink), &Drain::channel);
  (drain != drains_.end() ? *drain : drains_.emplace_back(Drain{ChannelEnd(*sink)})).stages.set(member.stage);
}

void Run::start(const std::function<void()>& changed) {
  started_ = true;
  result_.queueSeconds = since(Clock::now());
  for (Member& member : members_) {
    const Node& node = graph_[member.stage];
    for (size_t input = 0; input < node.inputs.size(); ++input) connectInput(member, input);
    for (size_t port = 0; port < node.emits.size(); ++port) connectSink(member, port);
  }
  for (const Feed& feed : feeds_) feed.channel.watch(changed);
  for (const Drain& drain : drains_) drain.channel.watch(changed);
}

std::optional<Call> Run::dueCall(const Member& member) const {
  if (member.inCall || member.phase == Phase::kLeft) return std::nullopt;
  if (leaving_) return Call::kLeave;
  if (member.phase == Phase::kFinished) return std::nullopt;
  if (!admitted_) return member.phase == Phase::kNew && !stopped() ? std::optional(Call::kAdmit) : std::nullopt;
  if (stopped()) return Call::kFinish;
  if (member.phase == Phase::kAdmitted) {
    return member.wiring->inputsPublished() ? std::optional(Call::kPrepare) : std::nullopt;
  }
  if (member.wiring->backedUp()) return std::nullopt;
  if (member.phase == Phase::kDone) return Call::kFinish;
  return !member.blocked || member.woken || member.wiring->hasNews() ? std::optional(Call::kStep) : std::nullopt;
}

void Run::beginCall(Member& member) {
  member.inCall = true;
  member.woken = false;
  member.context->awaiting = false;
  member.context->error.reset();
  member.wiring->beforeCall();
}

void Run::endCall(Member& member, CallOutcome& outcome) {
  const std::string& stage = graph_[member.stage].id;
  member.inCall = false;
  member.lastCall = outcome.end;
  if (outcome.status == StageStatus::kFailed && !outcome.error) outcome.error = member.context->error;
  Wiring::Effect effect;
  try {
    if (outcome.call != Call::kLeave) effect = member.wiring->afterCall();
  } catch (const std::exception&) {
    if (!outcome.error) outcome.error = currentError();
  }
  if (outcome.status == StageStatus::kFailed && !outcome.error)
    outcome.error = Error(ErrorKind::kInternal, "its step failed.");
  if (outcome.error) fail(stageError(stage, *outcome.error));
  if (member.slot.abandon.requested()) cancel();

  if (outcome.call == Call::kAdmit) {
    member.phase = Phase::kAdmitted;
    admitted_ = !stopped() && allReached(Phase::kAdmitted);
  } else if (outcome.call == Call::kFinish) {
    member.phase = Phase::kFinished;
    member.wiring->end();
  } else if (outcome.call == Call::kLeave) {
    member.phase = Phase::kLeft;
    details_->diagnostics[member.place].second = std::move(outcome.diagnostics);
  } else {
    member.phase = outcome.status == StageStatus::kDone ? Phase::kDone : Phase::kPrepared;
  }
  member.blocked = outcome.status == StageStatus::kBlocked && !effect.consumed && !effect.gave;
  member.awaiting = member.blocked && member.context->awaiting;
  record(member, outcome, !member.blocked, effect.gave);
}

void Run::record(const Member& member, const CallOutcome& outcome, bool moved, bool gave) {
  StageTiming& timing = result_.stages[member.place];
  const double start = since(outcome.start);
  const double end = since(outcome.end);
  timing.busySeconds += end - start;
  if (outcome.call == Call::kPrepare) timing.startSeconds = start;
  if (outcome.call == Call::kFinish) timing.endSeconds = end;
  if (gave && timing.firstOutputSeconds == 0) timing.firstOutputSeconds = end;
  if (!moved) return;
  if (outcome.call == Call::kStep) ++timing.steps;
  if (!request_.trace) return;
  if (details_->spans.size() < Result::Details::kMaxSpans) {
    details_->spans.push_back({member.place, outcome.call, outcome.cohort, start, end});
  } else {
    ++details_->droppedSpans;
  }
}

void Run::stop(FinishReason reason, std::optional<Error> error) {
  // Once the whole answer is out, only a failure to report on it changes the outcome.
  if (stopped() || ended_ || (leaving_ && reason == FinishReason::kCancelled)) return;
  result_.reason = reason;
  result_.error = std::move(error);
  abandonDue_ = started_;
}

bool Run::takeAbandonDue() { return std::exchange(abandonDue_, false); }

void Run::abandonStages() {
  for (Member& member : members_) {
    try {
      member.slot.abandon.request();
    } catch (const std::exception& error) {
      logWarning("stage \"{}\" threw when it was told of a cancel: {}", result_.stages[member.place].stage,
                 error.what());
    }
  }
}

bool Run::moveRows() {
  bool sinkHasNews = false;
  try {
    for (Feed& feed : feeds_) {
      do {
        feed.outlet.deliver();
      } while (admitted_ && !stopped() && feed.outlet.fillFrom(feed.channel, feed.anyKind));
    }
    for (Member& member : members_) {
      if (!member.inCall) sinkHasNews |= member.wiring->deliver();
    }
  } catch (const std::exception&) {
    fail(currentError());
  }
  return sinkHasNews;
}

bool Run::closeDrainedSinks() {
  StageSet open;
  for (const Member& member : members_) {
    open[member.stage] = member.phase < Phase::kFinished || (!stopped() && member.wiring->waitsForSink());
  }
  bool closed = false;
  for (Drain& drain : drains_) {
    if (!drain.open || (drain.stages & open).any()) continue;
    drain.open = false;
    closed |= drain.channel.close();
  }
  return closed;
}

bool Run::allReached(Phase phase) const {
  return std::ranges::all_of(members_, [&](const Member& member) { return member.phase >= phase; });
}

bool Run::stuck() const {
  const auto goesOn = [&](const Member& member) {
    return member.inCall || dueCall(member) || (member.awaiting && !member.wiring->backedUp()) ||
           member.wiring->waitsForSink();
  };
  const auto mayBringMore = [](const Feed& feed) { return !feed.outlet.ended() && !feed.outlet.backedUp(); };
  return std::ranges::none_of(members_, goesOn) && std::ranges::none_of(feeds_, mayBringMore);
}

// A stage that waits for one input cannot yet drain another, though the first may come only at the end of the second.
bool Run::makeRoomForWaitingStages() {
  try {
    return std::ranges::any_of(
        members_, [](Member& member) { return member.phase == Phase::kAdmitted && member.wiring->widenInlets(); });
  } catch (const std::bad_alloc&) {
    return false;
  }
}

Error Run::stuckError() const {
  std::vector<std::string> stages;
  for (const Member& member : members_) {
    if (member.phase >= Phase::kFinished) continue;
    const char* state = member.wiring->backedUp() ? "has a full channel" : "is blocked";
    if (member.phase == Phase::kAdmitted) state = "waits for its inputs";
    stages.push_back(fmt::format("\"{}\" {}", graph_[member.stage].id, state));
  }
  return {
      ErrorKind::kInternal,
      fmt::format("no stage can go on, and none awaits anything: {}. A stage must consume what it has read, and set "
                  "`awaiting` when it waits for something outside.",
                  listed(stages))};
}

void Run::advance() {
  if (ended_) return;
  if (started_ ? allReached(Phase::kLeft) : stopped()) return end();
  if (!started_ || leaving_) return;

  const bool sinkHasNews = moveRows();
  const bool closed = closeDrainedSinks();
  if (admitted_) {
    leaving_ = allReached(Phase::kFinished) && std::ranges::none_of(drains_, &Drain::open);
  } else {
    leaving_ = stopped() && std::ranges::none_of(members_, &Member::inCall);
  }
  if ((sinkHasNews || closed) && request_.wake) request_.wake();
  if (stopped() || !stuck()) return;
  if (makeRoomForWaitingStages()) return advance();
  fail(stuckError());
}

void Run::end() {
  ended_ = true;
  result_.totalSeconds = since(Clock::now());
  if (!started_) result_.queueSeconds = result_.totalSeconds;
  const auto close = [](StreamChannel* channel) {
    if (channel != nullptr) ChannelEnd(*channel).close();
  };
  for (StreamChannel* sink : {request_.textSink, request_.audioSink, request_.videoSink}) close(sink);
  for (const auto& [port, sink] : request_.portSinks) close(sink);
  for (const auto& [field, stream] : request_.streams) close(stream);
  if (request_.wake) request_.wake();
}

Result Run::takeResult() {
  result_.details_ = details_;
  return std::move(result_);
}

}  // namespace reprise::pipeline
