// What the executor adds to a request, as JSON.
//   pipeline_overhead_bench [MODEL]
// "own_share" is the time that the executor counts as its own. "end_to_end_ratio" also holds what it cannot count, such
// as switching threads: it compares the same answers with and without the pipeline, from one engine, in turns.
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "api/generator.h"
#include "api/llm_runner.h"
#include "base/stopwatch.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {
namespace {

constexpr int kRounds = 101;
constexpr int kIntervalRanks = 10;  // on each side of the median of that many, for 95% confidence
constexpr int kTokens = 32;
constexpr const char* kQuestion = "Tell me about bees.";

// In the place of a voice, on a second lane.
class Relay : public IStage {
  StageStatus step(StageExecContext& ctx) override {
    const PortValue text = ctx.in.at("text");
    ctx.out.send("text", text);
    ctx.in.consume("text", text.rows());
    return text.complete ? StageStatus::kDone : StageStatus::kBlocked;
  }
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Result throughPipeline(Pipeline& pipeline) {
  StreamChannel sink(4096);
  Request request{.textSink = &sink};
  request.payload.bind("request:text", textValue(kQuestion));
  const RequestId id = pipeline.submit(request);
  while (!sink.read().last()) continue;
  Result result = pipeline.take(id);
  if (result.error) throw Error(*result.error);
  return result;
}

double secondsWithoutPipeline(const SharedLlm& llm) {
  const Stopwatch clock;
  RequestHandle handle = llm.generator->submit({.messages = {{"user", {{"text", kQuestion}}}}}, llm.defaults.settings);
  while (handle.next().finishReason == reprise::FinishReason::kNotFinished) continue;
  return clock.seconds();
}

void measure(const std::string& model) {
  Runners runners = builtinRunners();
  runners["relay"].create = [](const StageInitContext&) { return std::make_unique<Relay>(); };
  PipelineConfig config = singleStage(
      "llm", model, fmt::format(R"({{"temperature": 0, "ignore_eos": true, "max_generate_length": {}}})", kTokens));
  config.stages.push_back({.id = "relay",
                           .runner = "relay",
                           .inputs = {{"text", "llm:text"}},
                           .emits = config.stages[0].emits,
                           .streamLane = 1});
  config.stages[0].emits[0].terminal = false;
  SharedResources shared{.runtime = {.draft = "none"}};
  Pipeline pipeline(config, shared, runners);
  pipeline.start();
  throughPipeline(pipeline);

  std::vector<double> totals;
  std::vector<double> own;
  std::vector<double> inStages;
  std::vector<double> ratios;
  for (int round = 0; round < kRounds; ++round) {
    const bool pipelineFirst = round % 2 == 0;
    double without = pipelineFirst ? 0 : secondsWithoutPipeline(sharedLlmOf(pipeline));
    const Stopwatch clock;
    const Result result = throughPipeline(pipeline);
    totals.push_back(clock.seconds());
    if (pipelineFirst) without = secondsWithoutPipeline(sharedLlmOf(pipeline));
    ratios.push_back(totals.back() / without);
    own.push_back(result.executorSeconds);
    inStages.push_back(result.stages[0].busySeconds + result.stages[1].busySeconds);
  }
  std::ranges::sort(ratios);
  fmt::print(
      R"({{"tokens": {}, "request_ms": {:.1f}, "executor_ms": {:.3f}, "stage_calls_ms": {:.3f}, "own_share": {:.5f}, )"
      R"("end_to_end_ratio": {:.4f}, "ratio_interval": [{:.4f}, {:.4f}]}})"
      "\n",
      kTokens, 1e3 * median(totals), 1e3 * median(own), 1e3 * median(inStages), median(own) / median(totals),
      median(ratios), ratios[kRounds / 2 - kIntervalRanks], ratios[kRounds / 2 + kIntervalRanks]);
}

}  // namespace
}  // namespace reprise::pipeline

int main(int argc, char** argv) try {
  reprise::pipeline::measure(argc > 1 ? argv[1] : "HuggingFaceTB/SmolLM2-135M-Instruct");
  return 0;
} catch (const reprise::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
