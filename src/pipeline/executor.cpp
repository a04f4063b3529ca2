#include "pipeline/executor.h"

#include <algorithm>
#include <exception>
#include <nlohmann/json.hpp>
#include <ranges>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "engine/current_error.h"

namespace reprise::pipeline {
namespace {

// Keeps the first error.
template <class Work>
void attempt(std::optional<Error>& error, const Work& work) {
  try {
    work();
  } catch (const std::exception&) {
    if (!error) error = currentError();
  } catch (...) {
    if (!error) error = Error(ErrorKind::kInternal, "it threw something that is no std::exception.");
  }
}

void admit(IStage& stage, const StageExecContext& context) {
  // A stage may cancel the request through its own token, also from a thread of its own.
  context.slot.abandon.onRequest(context.wake);
  std::string reason;
  if (stage.admit(context, reason)) return;
  fail(ErrorKind::kInvalidInput, "{}", reason.empty() ? "it refused the request." : reason);
}

// No wake of the token may run beside `finish`, or after it.
void quietToken(AbandonToken& token, FinishReason reason) {
  if (reason == FinishReason::kCompleted) {
    token.reset();
  } else {
    token.request();
  }
}

std::shared_ptr<const Json> diagnosticsOf(const IStage& stage, const RequestSlot& slot) {
  Json report = stage.diagnostics(slot);
  if (report.is_null()) report = Json::object();  // which is what `return {};` makes
  if (!report.is_object())
    fail(ErrorKind::kInternal, "its diagnostics must be an object, but are of the type {}.", report.type_name());
  return std::make_shared<const Json>(std::move(report));
}

}  // namespace

Executor::Executor(Graph graph, std::vector<std::unique_ptr<IStage>> stages, const std::map<int, Stream>& streams)
    : graph_(std::move(graph)) {
  for (size_t index = 0; index < graph_.size(); ++index) {
    const Node& node = graph_[index];
    Station& station = stations_.emplace_back();
    station.stage = std::move(stages[index]);
    if (const auto stream = streams.find(node.streamLane); stream != streams.end()) station.stream = stream->second;
    for (int slot = 0; slot < node.maxBatch; ++slot) station.slots.emplace_back(graph_, node);
    Lane& lane = lanes_[node.streamLane];
    lane.stages.push_back(index);
    lane.task.members.reserve(node.maxBatch);
    lane.task.contexts.reserve(node.maxBatch);
    lane.task.statuses.reserve(node.maxBatch);
  }
}

void Executor::startLanes() {
  for (auto& numbered : lanes_) numbered.second.thread = std::thread([this, &numbered] { serve(numbered.second); });
}

void Executor::shutDown() {
  Lock lock(mutex_);
  started_ = false;
  for (const auto& [id, run] : runs_) run->cancel();
  // The youngest first, so that none that waits is given the slots of one that ends.
  for (const auto ending = runs_; const auto& run : ending | std::views::values | std::views::reverse) advance(*run);
  settle(lock);
  runEnded_.wait(lock, [&] { return unended_ == 0; });
  stopping_ = true;
  const auto untaken = std::exchange(runs_, {});
  for (auto& [number, lane] : lanes_) lane.work.notify_one();
  lock.unlock();
  for (auto& [number, lane] : lanes_) {
    if (lane.thread.joinable()) lane.thread.join();
  }
  for (Station& station : stations_) station.stage.reset();
}

RequestId Executor::submit(Request request) {
  const Clock::time_point start = Clock::now();
  Lock lock(mutex_);
  const RequestId id = nextId_++;
  Run& run = *runs_.emplace(id, std::make_shared<Run>(id, std::move(request), graph_)).first->second;
  ++unended_;
  waiting_[run.stages()].emplace(id, &run);
  advance(run);
  startWaitingRuns();
  run.addExecutorTime(secondsBetween(start, Clock::now()));
  settle(lock);
  return id;
}

void Executor::run() {
  Lock lock(mutex_);
  ++runners_;
  startWaitingRuns();
  settle(lock);
  runEnded_.wait(lock, [&] { return unended_ == 0; });
  --runners_;
}

void Executor::start() {
  Lock lock(mutex_);
  started_ = true;
  startWaitingRuns();
  settle(lock);
}

Run& Executor::runOf(RequestId id) {
  const auto found = runs_.find(id);
  if (found == runs_.end())
    fail(ErrorKind::kNotFound, "there is no request {}. Each is forgotten once it is taken.", id);
  return *found->second;
}

Result Executor::take(RequestId id) {
  Request borrowed;  // destroyed without the lock
  Lock lock(mutex_);
  if (Run& run = runOf(id); !running() && !run.started()) {
    run.cancel();
    advance(run);
  }
  runEnded_.wait(lock, [&] { return runOf(id).ended(); });
  const auto taken = runs_.extract(id);
  borrowed = taken.mapped()->takeRequest();
  return taken.mapped()->takeResult();
}

bool Executor::finished(RequestId id) {
  const Lock lock(mutex_);
  return runOf(id).ended();
}

void Executor::cancel(RequestId id) {
  Lock lock(mutex_);
  const auto found = runs_.find(id);
  if (found == runs_.end()) return;
  found->second->cancel();
  advance(*found->second);
  settle(lock);
}

void Executor::seat(Run& run) {
  for (Member& member : run.members()) {
    Station& station = stations_[member.stage];
    const auto taken = [&](const Member* other) { return other->slot.batchSlot == member.slot.batchSlot; };
    while (std::ranges::any_of(station.members, taken)) ++member.slot.batchSlot;
    station.members.push_back(&member);
    member.wiring = &station.slots[member.slot.batchSlot];
    member.wiring->reset();
    member.context.emplace(StageExecContext{.slot = member.slot,
                                            .in = member.wiring->in,
                                            .out = member.wiring->out,
                                            .stream = station.stream,
                                            .wake = [this, id = run.id(), place = member.place] { wake(id, place); }});
  }
  run.start([self = weak_from_this(), id = run.id()] {
    if (const auto executor = self.lock()) executor->channelChanged(id);
  });
}

// Only the oldest of each route is in line: where that does not fit, no other with its route does.
Run* Executor::nextInLine(RequestId after) const {
  Run* next = nullptr;
  for (const auto& [route, runs] : waiting_) {
    const auto [id, oldest] = *runs.begin();
    if (id > after && (next == nullptr || id < next->id())) next = oldest;
  }
  return next;
}

void Executor::stopWaiting(const Run& run) {
  std::map<RequestId, Run*>& runs = waiting_.at(run.stages());
  runs.erase(run.id());
  if (runs.empty()) waiting_.erase(run.stages());
}

// A request takes a slot of every stage on its route at once, so that no two can each hold what the other waits for.
// It may pass an older one, but leaves a slot of each stage which that one needs.
void Executor::startWaitingRuns() {
  if (!running()) return;
  StageSet promised;
  for (Run* run = nextInLine(0); run != nullptr; run = nextInLine(run->id())) {
    const bool fits = std::ranges::all_of(run->members(), [&](const Member& member) {
      const Station& station = stations_[member.stage];
      return station.members.size() + (promised[member.stage] ? 1 : 0) < station.slots.size();
    });
    if (!fits) {
      promised |= run->stages();
      continue;
    }
    stopWaiting(*run);
    seat(*run);
    wakeLanes(*run);
  }
}

void Executor::advance(Run& run) {
  if (run.ended()) return;
  run.advance();
  if (run.takeAbandonDue()) unsettled_.push_back(runs_.at(run.id()));
  if (!run.ended()) return wakeLanes(run);
  runEnded_.notify_all();
  --unended_;
  if (!run.started()) stopWaiting(run);
  for (Member& member : run.members()) std::erase(stations_[member.stage].members, &member);
  startWaitingRuns();
}

void Executor::wakeLanes(Run& run) {
  if (!run.started()) return;
  for (const Member& member : run.members()) {
    Lane& lane = lanes_.at(graph_[member.stage].streamLane);
    if (lane.asleep && run.dueCall(member)) {
      lane.asleep = false;
      lane.work.notify_one();
    }
  }
}

void Executor::wake(RequestId id, size_t place) {
  const Clock::time_point start = Clock::now();
  const Lock lock(mutex_);
  const auto found = runs_.find(id);
  if (found == runs_.end() || found->second->ended()) return;
  Run& run = *found->second;
  Member& member = run.members()[place];
  member.woken = true;
  if (member.slot.abandon.requested()) {
    // A stage that is held back has no step in which this would be seen. The caller may hold the token's lock, so the
    // other tokens are left to the lane that this wakes.
    run.cancel();
    advance(run);
  } else {
    wakeLanes(run);
  }
  run.addExecutorTime(secondsBetween(start, Clock::now()));
}

void Executor::channelChanged(RequestId id) {
  const Clock::time_point start = Clock::now();
  Lock lock(mutex_);
  const auto found = runs_.find(id);
  if (found == runs_.end()) return;
  advance(*found->second);
  found->second->addExecutorTime(secondsBetween(start, Clock::now()));
  settle(lock);
}

void Executor::settle(Lock& lock) {
  while (!unsettled_.empty()) {
    std::shared_ptr<Run> run = std::move(unsettled_.back());
    unsettled_.pop_back();
    const bool ended = run->ended();
    lock.unlock();
    if (!ended) run->abandonStages();
    run.reset();
    lock.lock();
  }
}

// These come before any step, so that a cancel is heard at once and a cohort is whole when it first steps.
bool Executor::chooseSingleCall(Lane& lane) {
  for (const size_t stage : lane.stages) {
    for (Member* member : stations_[stage].members) {
      const std::optional<Call> due = member->run.dueCall(*member);
      if (!due || due == Call::kStep) continue;
      lane.task.stage = stage;
      lane.task.members.assign(1, member);
      lane.task.outcome = {.call = *due};
      return true;
    }
  }
  return false;
}

// Stages take turns, and so do the routes within a stage.
bool Executor::chooseCohort(Lane& lane) {
  std::vector<Member*>& ready = lane.task.members;
  for (size_t tried = 0; tried < lane.stages.size(); ++tried) {
    const size_t stage = lane.stages[lane.turn];
    lane.turn = (lane.turn + 1) % lane.stages.size();
    ready.clear();
    for (Member* member : stations_[stage].members) {
      if (member->run.dueCall(*member)) ready.push_back(member);
    }
    if (ready.empty()) continue;
    const StageSet route = (*std::ranges::min_element(ready, {}, &Member::lastCall))->run.stages();
    std::erase_if(ready, [&](const Member* member) { return member->run.stages() != route; });
    lane.task.stage = stage;
    lane.task.outcome = {.call = Call::kStep, .cohort = ready.size()};
    return true;
  }
  return false;
}

void Executor::beginCall(Task& task) {
  const Member& first = *task.members.front();
  size_t& entered = stations_[task.stage].entered;
  if (task.outcome.call == Call::kAdmit) ++entered;
  task.resets = task.outcome.call == Call::kLeave && first.phase != Member::Phase::kNew && --entered == 0;
  task.reports = first.run.admitted();
  task.reason = first.run.reason();
  task.contexts.clear();
  for (Member* member : task.members) {
    member->run.beginCall(*member);
    task.contexts.push_back(&*member->context);
  }
  task.statuses.assign(task.members.size(),
                       task.outcome.call == Call::kStep ? StageStatus::kFailed : StageStatus::kMore);
}

void Executor::call(Task& task) const {
  IStage& stage = *stations_[task.stage].stage;
  StageExecContext& first = *task.contexts.front();
  CallOutcome& outcome = task.outcome;
  outcome.start = Clock::now();
  switch (outcome.call) {
    case Call::kAdmit:
      attempt(outcome.error, [&] { admit(stage, first); });
      break;
    case Call::kPrepare:
      attempt(outcome.error, [&] { stage.prepare(first); });
      break;
    case Call::kStep:
      attempt(outcome.error, [&] { stage.stepCohort(task.contexts, task.statuses); });
      task.statuses.resize(task.members.size(), StageStatus::kFailed);
      break;
    case Call::kFinish:
      attempt(outcome.error, [&] { quietToken(first.slot.abandon, task.reason); });
      attempt(outcome.error, [&] { stage.finish(first, task.reason); });
      break;
    case Call::kLeave:
      // A request that was refused has had no `finish`.
      if (!task.reports) attempt(outcome.error, [&] { quietToken(first.slot.abandon, task.reason); });
      if (task.reports) attempt(outcome.error, [&] { outcome.diagnostics = diagnosticsOf(stage, first.slot); });
      if (task.resets) attempt(outcome.error, [&] { stage.reset(); });
      break;
  }
  outcome.end = Clock::now();
}

void Executor::endCall(Task& task) {
  for (size_t index = 0; index < task.members.size(); ++index) {
    Member& member = *task.members[index];
    CallOutcome outcome = task.outcome;
    outcome.status = task.statuses[index];
    member.run.endCall(member, outcome);
    advance(member.run);
  }
}

void Executor::serve(Lane& lane) {
  // A lane is woken for each token, while the engine has every core busy with the next.
  wakeWithoutPreempting();
  Task& task = lane.task;
  Lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point start = Clock::now();
    if (!chooseSingleCall(lane) && !chooseCohort(lane)) {
      lane.asleep = true;
      lane.work.wait(lock, [&] { return !lane.asleep || stopping_; });
      continue;
    }
    beginCall(task);
    lock.unlock();
    call(task);
    lock.lock();
    endCall(task);
    const double own = secondsBetween(start, task.outcome.start) + secondsBetween(task.outcome.end, Clock::now());
    for (Member* member : task.members) member->run.addExecutorTime(own);
    settle(lock);
  }
}

}  // namespace reprise::pipeline
