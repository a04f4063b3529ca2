// Throws, blocks and cancels at random points of random graphs. What a request should give is worked out without the
// executor, from the graph alone.
#include <gmock/gmock.h>

#include <array>
#include <deque>
#include <random>
#include <stdexcept>
#include <thread>

#include "base/system.h"
#include "pipeline/rig.h"

namespace reprise::pipeline::testing {
namespace {

constexpr int kRequests = 8;
constexpr int kMaxBatch = 3;

enum class Fault {
  kNone,
  kRefuse,
  kThrowInPrepare,
  kThrowInStep,
  kBlock,
  kCancel,
  kCancelFromOutside,
  kThrowInFinish,
  kThrowInDiagnostics,
  kCount
};

struct Case {
  std::string text;
  Fault fault = Fault::kNone;
  int stage = 0;
  int step = 0;
  bool struck = false;
};

// A stage gives its id, and then all of its inputs in turn.
struct Worker {
  struct Slot {
    std::vector<std::string> inputs;
    std::string output;
    size_t sent = 0;
    int steps = 0;
    bool stuck = false;
  };
  std::vector<int> sources;  // -1 for the request
  std::array<Slot, kMaxBatch> slots;
  std::mt19937 random;
};

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    const int stages = 1 + below(6);
    for (int stage = 0; stage < stages; ++stage) addStage(stage);
    scripts_.back()->config.emits[0].terminal = true;
    for (Case& one : cases_) {
      one = {.text = std::string(below(3) == 0 ? 3000 + below(3000) : below(20), static_cast<char>('a' + below(26))),
             .fault = below(2) == 0 ? Fault::kNone : static_cast<Fault>(below(static_cast<int>(Fault::kCount))),
             .stage = below(stages),
             .step = below(3)};
    }
  }

  void runAndCheck() {
    Pipeline& pipeline = rig_.pipeline();
    std::deque<StreamChannel> sinks;
    std::vector<RequestId> ids;
    const int startAfter = below(kRequests);
    for (const Case& one : cases_) {
      Request request{.textSink = below(2) == 0 ? &sinks.emplace_back() : &sinks.emplace_back(1 + below(2000))};
      request.payload.bind("request:text", textValue(one.text));
      ids.push_back(pipeline.submit(std::move(request)));
      if (std::ssize(ids) == startAfter + 1) pipeline.start();
    }
    std::array<std::string, kRequests> answers;
    std::vector<std::thread> readers;
    for (int index = 0; index < kRequests; ++index) {
      readers.emplace_back([&, index] {
        for (bool last = false; !last;) {
          if (cases_[index].fault == Fault::kCancelFromOutside &&
              (cases_[index].step == 0 || !answers[index].empty())) {
            pipeline.cancel(ids[index]);
          }
          const Chunk chunk = sinks[index].read();
          answers[index] += chunk.text();
          last = chunk.last();
        }
      });
    }
    for (std::thread& reader : readers) reader.join();
    std::vector<Result> results;
    for (const RequestId id : ids) results.push_back(pipeline.take(id));
    rig_.destroy();
    for (int index = 0; index < kRequests; ++index) check(cases_[index], results[index], answers[index]);
  }

  int struck(Fault fault) const {
    return static_cast<int>(
        std::ranges::count_if(cases_, [&](const Case& one) { return one.struck && one.fault == fault; }));
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  static std::string idOf(int stage) { return "s" + std::to_string(stage); }

  void addStage(int stage) {
    Script& script = *scripts_.emplace_back(&rig_.add(idOf(stage), "", below(3)));
    Worker& worker = workers_.emplace_back(Worker{.random = std::mt19937(random_())});
    script.config.maxBatch = 1 + below(kMaxBatch);
    script.config.emits[0].transport = below(2) == 0 ? Transport::kChunkStream : Transport::kHostValue;
    script.config.inputs.clear();
    for (int input = 0, inputs = 1 + below(2); input < inputs; ++input) {
      const int source = worker.sources.emplace_back(input == 0 && below(3) > 0 ? stage - 1 : below(stage + 1) - 1);
      script.config.inputs.push_back({std::to_string(input), source < 0 ? "request:text" : idOf(source) + ":out"});
      if (source >= 0 && scripts_[source]->config.streamLane != script.config.streamLane) {
        scripts_[source]->config.emits[0].transport = Transport::kChunkStream;
      }
    }
    writeScript(script, worker, stage);
  }

  bool descends(int stage, int from) const {
    return stage >= 0 && (stage == from || std::ranges::any_of(workers_[stage].sources,
                                                               [&](int source) { return descends(source, from); }));
  }

  // Only the lane of the case's own stage writes `struck`.
  bool strikes(const RequestSlot& slot, int stage, Fault fault, int step = -1) {
    Case& one = cases_[slot.requestId - 1];
    if (one.fault != fault || one.stage != stage || (step >= 0 && one.step != step)) return false;
    return one.struck = true;
  }

  void writeScript(Script& script, Worker& worker, int stage) {
    script.admit = [=, this](const Context& ctx, std::string&) { return !strikes(ctx.slot, stage, Fault::kRefuse); };
    script.prepare = [=, this, &worker](Context& ctx) {
      if (strikes(ctx.slot, stage, Fault::kThrowInPrepare)) throw std::runtime_error("struck");
      worker.slots.at(ctx.slot.batchSlot) = {.inputs = Strings(worker.sources.size())};
    };
    script.stepCohort = [=, this, &worker](const Cohort& members, std::vector<StageStatus>& statuses) {
      for (size_t index = 0; index < members.size(); ++index) {
        Context& ctx = *members[index];
        Worker::Slot& slot = worker.slots.at(ctx.slot.batchSlot);
        const int step = slot.steps++;
        if (strikes(ctx.slot, stage, Fault::kCancel, step)) ctx.slot.abandon.request();
        slot.stuck |= strikes(ctx.slot, stage, Fault::kBlock, step);
        if (strikes(ctx.slot, stage, Fault::kThrowInStep, step)) {
          // A throw would rightly take the others along.
          if (members.size() == 1) throw std::runtime_error("struck");
          statuses[index] = StageStatus::kFailed;
        } else {
          statuses[index] = slot.stuck ? StageStatus::kBlocked : work(ctx, worker, slot, stage);
        }
      }
    };
    script.finish = [=, this](Context& ctx, FinishReason) {
      if (strikes(ctx.slot, stage, Fault::kThrowInFinish)) throw std::runtime_error("struck");
    };
    script.diagnostics = [=, this](const RequestSlot& slot) {
      if (strikes(slot, stage, Fault::kThrowInDiagnostics)) throw std::runtime_error("struck");
      return Json{{"id", slot.requestId}};
    };
  }

  static StageStatus work(Context& ctx, Worker& worker, Worker::Slot& slot, int stage) {
    if (worker.random() % 8 == 0) {
      ctx.wake();
      return awaitForever(ctx);
    }
    slot.output = idOf(stage);
    bool complete = true;
    for (size_t input = 0; input < slot.inputs.size(); ++input) {
      const PortValue value = ctx.in.at(std::to_string(input));
      slot.inputs[input] += value.text();
      ctx.in.consume(std::to_string(input), value.rows());
      if (complete) slot.output += slot.inputs[input];
      complete &= value.complete;
    }
    const std::string piece = slot.output.substr(slot.sent, 1 + worker.random() % 5000);
    ctx.out.send("out", textValue(piece));
    slot.sent += piece.size();
    if (slot.sent < slot.output.size()) return StageStatus::kMore;
    return complete ? StageStatus::kDone : StageStatus::kBlocked;
  }

  std::string expected(int stage, const std::string& text) const {
    if (stage < 0) return text;
    std::string output = idOf(stage);
    for (const int source : workers_[stage].sources) output += expected(source, text);
    return output;
  }

  void check(const Case& one, const Result& result, const std::string& answer) const {
    const int last = static_cast<int>(scripts_.size()) - 1;
    const std::string whole = expected(last, one.text);
    EXPECT_TRUE(whole.starts_with(answer));
    FinishReason reason = FinishReason::kCompleted;
    if (one.struck) reason = one.fault == Fault::kCancel ? FinishReason::kCancelled : FinishReason::kFailed;
    if (one.fault == Fault::kCancelFromOutside && result.reason == FinishReason::kCancelled) reason = result.reason;
    EXPECT_EQ(result.reason, reason) << errorOf(result);
    EXPECT_TRUE(reason != FinishReason::kCompleted || answer == whole);
    EXPECT_TRUE(reason != FinishReason::kFailed ||
                errorOf(result).find('"' + idOf(one.stage) + '"') != std::string::npos);

    const std::string finish = "finish " + std::to_string(result.requestId) + " ";
    const size_t finishes = scripts_[last]->callsOf(finish).size();
    if (one.fault != Fault::kCancelFromOutside || reason == FinishReason::kCompleted) {
      EXPECT_EQ(finishes, one.struck && one.fault == Fault::kRefuse ? 0 : 1);
    }
    EXPECT_LE(finishes, 1);
    const Json reports = result.diagnostics();
    for (int stage = 0; stage <= last; ++stage) {
      const bool threw = one.struck && one.fault == Fault::kThrowInDiagnostics && one.stage == stage;
      const bool reported = descends(last, stage) && finishes == 1 && !threw;
      EXPECT_EQ(reports.value(idOf(stage), Json()), reported ? Json({{"id", result.requestId}}) : Json());
      EXPECT_EQ(result.route.contains(idOf(stage)), descends(last, stage));
      EXPECT_EQ(scripts_[stage]->callsOf(finish).size(), descends(last, stage) ? finishes : 0);
    }
  }

  std::mt19937 random_;
  std::array<Case, kRequests> cases_;
  std::deque<Worker> workers_;
  std::vector<Script*> scripts_;
  Rig rig_;
};

TEST(RandomGraphs, AFaultHarmsOnlyItsOwnRequestAndEveryStageFinishesOnce) {
  std::map<Fault, int> struck;
  const unsigned seeds = environment("REPRISE_FULL") == "1" ? 3000 : 120;
  for (unsigned seed = 0; seed < seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomGraph graph(seed);
    graph.runAndCheck();
    for (const Fault fault : {Fault::kRefuse, Fault::kThrowInPrepare, Fault::kThrowInStep, Fault::kBlock,
                              Fault::kCancel, Fault::kThrowInFinish, Fault::kThrowInDiagnostics}) {
      struck[fault] += graph.struck(fault);
    }
  }
  for (const auto& [fault, count] : struck) EXPECT_GT(count, 0) << static_cast<int>(fault);
}

}  // namespace
}  // namespace reprise::pipeline::testing
