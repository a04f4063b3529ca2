#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "pipeline/graph.h"
#include "pipeline/run.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

// Gives each request its slots, and makes the calls that are due, on a thread for each lane. One lock guards all its
// state, and is never held while a stage's code runs. The public methods are those of Pipeline.
class Executor : public std::enable_shared_from_this<Executor> {
 public:
  // `stages` are those of the graph, in its order.
  Executor(Graph graph, std::vector<std::unique_ptr<IStage>> stages, const std::map<int, Stream>& streams);

  void startLanes();
  // Cancels every request, ends the lanes and destroys the stages. A channel may still hold on to what is left.
  void shutDown();

  RequestId submit(Request request);
  void run();
  void start();
  Result take(RequestId id);
  bool finished(RequestId id);
  void cancel(RequestId id);

  const Graph& graph() const { return graph_; }
  IStage& stage(size_t index) const { return *stations_[index].stage; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // A stage with its batch slots.
  struct Station {
    std::unique_ptr<IStage> stage;
    Stream stream = nullptr;
    std::deque<Wiring> slots;
    std::vector<Member*> members;  // the oldest first
    size_t entered = 0;            // members between `admit` and leaving
  };

  // One call of a stage. Its vectors keep their memory from one call to the next.
  struct Task {
    size_t stage = 0;
    std::vector<Member*> members;
    std::vector<StageExecContext*> contexts;
    std::vector<StageStatus> statuses;
    CallOutcome outcome;
    FinishReason reason = FinishReason::kCompleted;
    bool reports = false;
    bool resets = false;
  };

  struct Lane {
    std::vector<size_t> stages;
    size_t turn = 0;  // the place in `stages` of the next to step
    Task task;
    std::condition_variable work;
    bool asleep = false;
    std::thread thread;
  };

  void serve(Lane& lane);
  bool chooseSingleCall(Lane& lane);
  bool chooseCohort(Lane& lane);
  void beginCall(Task& task);
  void call(Task& task) const;
  void endCall(Task& task);

  bool running() const { return started_ || runners_ > 0; }
  Run& runOf(RequestId id);
  void seat(Run& run);
  Run* nextInLine(RequestId after) const;
  void stopWaiting(const Run& run);
  void startWaitingRuns();
  void advance(Run& run);
  void wakeLanes(Run& run);
  void wake(RequestId id, size_t place);
  void channelChanged(RequestId id);
  void settle(Lock& lock);

  const Graph graph_;
  std::mutex mutex_;
  std::condition_variable runEnded_;
  std::deque<Station> stations_;
  std::map<int, Lane> lanes_;
  std::map<RequestId, std::shared_ptr<Run>> runs_;                   // until they are taken
  std::unordered_map<StageSet, std::map<RequestId, Run*>> waiting_;  // for their slots, by route
  std::vector<std::shared_ptr<Run>> unsettled_;  // whose tokens are yet to be requested, without the lock
  RequestId nextId_ = 1;
  size_t unended_ = 0;
  int runners_ = 0;  // threads inside `run`
  bool started_ = false;
  bool stopping_ = false;
};

}  // namespace reprise::pipeline
