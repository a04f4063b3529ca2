#include <algorithm>
#include <functional>
#include <random>

#include "backends/cpu/ceilings.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/sequence_runner.h"
#include "device/gpu.h"
#include "program/cost.h"

namespace reprise::cli {
namespace {

constexpr int kStreamPromptTokens = 16;

// A size that was not given shrinks to fit a model with a short context.
std::vector<BenchTest> chooseTests(const Options::Bench& options, int context) {
  const int decode = options.decode.value_or(std::clamp(context / 2, 1, 128));
  const int verified = roundUp(decode, options.verify);
  std::vector<BenchTest> tests = {
      {.name = "prefill", .tokens = options.prefill.value_or(std::min(512, context)), .prefill = true},
      {.name = "decode", .tokens = decode},
      {.name = "streams", .sequences = options.streams, .depth = kStreamPromptTokens, .tokens = decode},
      {.name = "depth", .depth = options.depth.value_or(std::clamp(context - decode, 1, 4096)), .tokens = decode},
      {.name = "verify",
       .depth = options.depth.value_or(std::clamp(context - verified, 1, 512)),
       .tokens = verified,
       .run = options.verify},
  };
  std::erase_if(tests, [&](const BenchTest& test) {
    return options.tests.empty() ? test.name == "verify" : std::ranges::count(options.tests, test.name) == 0;
  });
  return tests;
}

SequenceRunner::Shape shapeOf(const BenchTest& test) { return {test.sequences, test.depth + test.tokens}; }

// One test on a loaded model. Every pass computes the same positions again, so the prompts are prefilled only once.
class Trial {
 public:
  Trial(const Program& program, SequenceRunner& runner, const BenchTest& test)
      : program_(program), runner_(runner), test_(test), length_(shapeOf(test).length) {
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run must see the same tokens
    tokens_.resize(test.sequences * length_);
    for (int32_t& token : tokens_) token = static_cast<int32_t>(random() % program.vocabularySize());
    runner_.arrange(shapeOf(test));
  }

  BenchResult measure(int repeat, bool profile) {
    const int computed = std::min(test_.depth, runner_.plan().prefillChunk);
    for (int sequence = 0; sequence < test_.sequences; ++sequence) {
      prefill(sequence, computed, [&] { runner_.step(); });
      runner_.repeatState(sequence, computed, test_.depth);
    }

    BenchResult result = warmUp();
    ProgressBar bar(fmt::format("Timing {}", test_.name), ProgressBar::Unit::kCount);
    for (int run = 0; run < repeat; ++run) {
      bar.update(run, repeat);
      const Stopwatch clock;
      pass([&] { runner_.step(); });
      result.samples.push_back(test_.timedTokens() / clock.seconds());
    }
    // Timing each op costs a little, so it has a pass of its own.
    if (profile) {
      std::vector<double> seconds(program_.ops.size());
      pass([&] { runner_.step(seconds); });
      for (size_t op = 0; op < seconds.size(); ++op) result.ops[op].seconds = seconds[op];
    }
    return result;
  }

 private:
  using Step = std::function<void()>;

  // Also counts what a pass reads and computes.
  BenchResult warmUp() {
    BenchResult result = {.test = test_};
    std::vector<OpTotal>& totals = result.ops;
    totals.resize(program_.ops.size());
    pass([&] {
      const std::vector<OpCost> costs = costOfStep(program_, runner_.inputs(), runner_.plan().limits.kv);
      for (size_t op = 0; op < costs.size(); ++op) {
        totals[op].name = costs[op].name;
        totals[op] += {.bytes = costs[op].bytes, .int8Ops = costs[op].int8Ops, .fp32Ops = costs[op].fp32Ops};
      }
      if (test_.prefill) countProducts(program_, runner_.inputs(), result.products);
      runner_.step();
    });
    return result;
  }

  void pass(const Step& step) {
    if (test_.prefill) return prefill(0, test_.tokens, step);
    for (int position = test_.depth; position < test_.depth + test_.tokens; position += test_.run) {
      for (int sequence = 0; sequence < test_.sequences; ++sequence) add(sequence, position, test_.run, test_.run);
      step();
    }
  }

  void prefill(int sequence, int tokens, const Step& step) {
    const int chunk = runner_.plan().prefillChunk;
    for (int start = 0; start < tokens; start += chunk) {
      add(sequence, start, std::min(chunk, tokens - start), start + chunk >= tokens ? 1 : 0);
      step();
    }
  }

  void add(int sequence, int position, int count, int outputs) {
    runner_.add(sequence, std::span(tokens_).subspan(sequence * length_ + position, count), position, outputs);
  }

  const Program& program_;
  SequenceRunner& runner_;
  BenchTest test_;
  size_t length_;
  std::vector<int32_t> tokens_;
};

BenchReport runTests(const OpenedModel& model, RuntimeConfig config, const std::vector<BenchTest>& tests, int repeat,
                     bool profile) {
  std::vector<SequenceRunner::Shape> shapes;
  for (const BenchTest& test : tests) {
    shapes.push_back(shapeOf(test));
    if (model.facts.contextIsHardLimit && shapes.back().length > model.facts.context) {
      fail(ErrorKind::kCapacity,
           "the {} test needs {} tokens but the model holds {}. Make it smaller, or choose --tests.", test.name,
           withCommas(shapes.back().length), withCommas(model.facts.context));
    }
  }
  // A plan has a row of logits for each request of a batch.
  config.maxBatch = std::max(config.maxBatch, std::ranges::max(tests, {}, &BenchTest::run).run);
  SequenceRunner runner(model, config, shapes, Outputs::kLastToken);
  runner.runAsEngine();

  BenchReport report = {.model = config.model,
                        .weights = describeWeights(model),
                        .kv = std::string(nameOf(runner.plan().limits.kv)),
                        .processor = processorName(),
                        .backend = runner.backend().description(),
                        .profiled = profile};
  for (const BenchTest& test : tests) {
    report.results.push_back(Trial(model.program, runner, test).measure(repeat, profile));
  }
  report.peakMemoryBytes = peakResidentBytes();
  return report;
}

// The model is loaded again, since two copies might not fit.
void addEagerSamples(const OpenedModel& model, RuntimeConfig config, int repeat, BenchReport& report) {
  std::vector<BenchTest> tests;
  for (const BenchResult& result : report.results) {
    if (!result.test.prefill) tests.push_back(result.test);
  }
  if (tests.empty()) return;
  config.graphs = false;
  const BenchReport eager = runTests(model, config, tests, repeat, false);
  auto next = eager.results.begin();
  for (BenchResult& result : report.results) {
    if (!result.test.prefill) result.eagerSamples = next++->samples;
  }
}

void addGpuCeilings(const RuntimeConfig& config, BenchReport& report) {
  Ceilings& ceilings = report.ceilings.emplace();
  for (int device = 0; device < std::max(config.tensorParallel, 1); ++device) {
    ceilings.bytesPerSecond += gpu::measureBandwidth(device);
  }
  for (BenchResult& result : report.results) {
    try {
      if (result.test.prefill) result.cublasSeconds = gpu::measureCublas(result.products);
    } catch (const Error& error) {
      printNote(fmt::format("note: the prefill is not compared with cuBLAS: {}", error.what()));
    }
  }
}

}  // namespace

void benchCommand(const Options& options) {
  RuntimeConfig config = options.config;
  config.device = chooseDevice(config);
  const bool onGpu = config.device == Device::kCuda;
  const OpenedModel model = openWithProgress(config);
  const Options::Bench& bench = options.bench;
  BenchReport report = runTests(model, config, chooseTests(bench, model.facts.context), bench.repeat, bench.profile);
  if (onGpu && config.graphs) addEagerSamples(model, config, bench.repeat, report);

  // The ceilings come last, since their buffer is larger than many models and must not count in the peak.
  if (!bench.noCeilings) {
    if (config.memoryBytes > 0) {
      printNote("note: the ceilings are not measured under --memory, since that takes a large buffer.");
    } else if (onGpu) {
      addGpuCeilings(config, report);
    } else {
      report.ceilings = measureCeilings({.threads = config.threads});
    }
  }
  options.json ? printBenchJson(report) : printBenchTable(report);
}

}  // namespace reprise::cli
