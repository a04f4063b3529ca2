#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "pipeline/graph.h"
#include "pipeline/record.h"
#include "pipeline/wiring.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

using Clock = std::chrono::steady_clock;

inline double secondsBetween(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

class Run;

// A request on one stage.
struct Member {
  enum class Phase : uint8_t { kNew, kAdmitted, kPrepared, kDone, kFinished, kLeft };

  Member(Run& owner, size_t graphStage, size_t routePlace) : run(owner), stage(graphStage), place(routePlace) {}

  Run& run;
  const size_t stage;  // in the graph
  const size_t place;  // in the route
  RequestSlot slot;
  Wiring* wiring = nullptr;
  std::optional<StageExecContext> context;

  Phase phase = Phase::kNew;
  bool inCall = false;
  bool blocked = false;  // its last step said so, and moved no rows
  bool awaiting = false;
  bool woken = false;
  Clock::time_point lastCall;
};

// What came of one call of a stage, for one member.
struct CallOutcome {
  Call call = Call::kStep;
  Clock::time_point start;
  Clock::time_point end;
  size_t cohort = 1;
  StageStatus status = StageStatus::kMore;
  std::optional<Error> error;
  std::shared_ptr<const Json> diagnostics;
};

// One request, from `submit` to `take`: which call each of its stages is due, and what follows from each. It knows no
// thread and calls no stage. All but `abandonStages` needs the executor's lock.
class Run {
 public:
  // One that cannot run has an outcome at once.
  Run(RequestId id, Request request, const Graph& graph);

  RequestId id() const { return result_.requestId; }
  const StageSet& stages() const { return stages_; }
  std::deque<Member>& members() { return members_; }
  bool started() const { return started_; }
  bool ended() const { return ended_; }

  // Once every member has its wiring and its context. `changed` is told when the caller uses a channel.
  void start(const std::function<void()>& changed);

  std::optional<Call> dueCall(const Member& member) const;
  void beginCall(Member& member);
  void endCall(Member& member, CallOutcome& outcome);
  FinishReason reason() const { return result_.reason; }
  // Whether every stage has admitted it.
  bool admitted() const { return admitted_; }

  // The first of these holds.
  void cancel() { stop(FinishReason::kCancelled, std::nullopt); }
  void fail(const Error& error) { stop(FinishReason::kFailed, error); }
  // True once after either. The tokens run the stages' own code, so they are requested without the lock.
  bool takeAbandonDue();
  void abandonStages();

  // Moves rows, fails the request if it is stuck, and ends it if it is over.
  void advance();

  void addExecutorTime(double seconds) { result_.executorSeconds += seconds; }
  Result takeResult();
  Request takeRequest() { return std::move(request_); }

 private:
  struct Feed {
    ChannelEnd channel;
    Outlet outlet;
    bool anyKind = true;  // its reader states none
  };
  struct Drain {
    ChannelEnd channel;
    StageSet stages;  // that feed it
    bool open = true;
  };

  bool stopped() const { return result_.reason != FinishReason::kCompleted; }
  void stop(FinishReason reason, std::optional<Error> error);
  double since(Clock::time_point time) const { return secondsBetween(submitted_, time); }
  Member& memberOf(size_t stage);
  void connectInput(Member& member, size_t input);
  void connectSink(Member& member, size_t port);
  void record(const Member& member, const CallOutcome& outcome, bool moved, bool gave);
  // True where a sink has news.
  bool moveRows();
  bool closeDrainedSinks();
  bool allReached(Member::Phase phase) const;
  bool stuck() const;
  bool makeRoomForWaitingStages();
  Error stuckError() const;
  void end();

  const Graph& graph_;
  Request request_;
  const Clock::time_point submitted_ = Clock::now();
  StageSet stages_;
  std::deque<Member> members_;
  std::deque<Feed> feeds_;
  std::vector<Drain> drains_;
  Result result_;
  std::shared_ptr<Result::Details> details_ = std::make_shared<Result::Details>();

  bool started_ = false;
  bool admitted_ = false;
  bool leaving_ = false;  // every stage has finished, and the sinks have all that they will get
  bool ended_ = false;
  bool abandonDue_ = false;
};

}  // namespace reprise::pipeline
