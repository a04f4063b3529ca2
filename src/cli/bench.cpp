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
    ProgressBar prompts(fmt::format("Preparing {}", test_.name), ProgressBar::Unit::kCount);
    for (int sequence = 0; sequence < test_.sequences; ++sequence) {
      prefill(sequence, test_.depth, [&] {
        prompts.update(runner_.inputs().positions().front(), test_.depth);
        runner_.step();
      });
    }

    BenchResult result = {.test = test_, .ops = warmUp()};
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
  std::vector<OpTotal> warmUp() {
    std::vector<OpTotal> totals(program_.ops.size());
    pass([&] {
      const std::vector<OpCost> costs = costOfStep(program_, runner_.inputs(), runner_.plan().limits.kv);
      for (size_t op = 0; op < costs.size(); ++op) {
        totals[op].name = costs[op].name;
        totals[op] += {.bytes = costs[op].bytes, .int8Ops = costs[op].int8Ops, .fp32Ops = costs[op].fp32Ops};
      }
      runner_.step();
    });
    return totals;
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

BenchReport runTests(const Options& options) {
  const OpenedModel model = openWithProgress(options.config);
  const std::vector<BenchTest> tests = chooseTests(options.bench, model.facts.context);
  std::vector<SequenceRunner::Shape> shapes;
  for (const BenchTest& test : tests) {
    shapes.push_back(shapeOf(test));
    if (model.facts.contextIsHardLimit && shapes.back().length > model.facts.context) {
      fail(ErrorKind::kCapacity,
           "the {} test needs {} tokens but the model holds {}. Make it smaller, or choose --tests.", test.name,
           withCommas(shapes.back().length), withCommas(model.facts.context));
    }
  }
  RuntimeConfig config = options.config;
  // A plan has a row of logits for each request of a batch.
  config.maxBatch = std::max(config.maxBatch, std::ranges::max(tests, {}, &BenchTest::run).run);
  SequenceRunner runner(model, config, shapes, Outputs::kLastToken);

  BenchReport report = {.model = options.config.model,
                        .weights = describeWeights(model),
                        .kv = std::string(nameOf(runner.plan().limits.kv)),
                        .processor = processorName(),
                        .backend = runner.backend().description(),
                        .profiled = options.bench.profile};
  for (const BenchTest& test : tests) {
    report.results.push_back(Trial(model.program, runner, test).measure(options.bench.repeat, options.bench.profile));
  }
  report.peakMemoryBytes = peakResidentBytes();
  return report;
}

}  // namespace

void benchCommand(const Options& options) {
  BenchReport report = runTests(options);
  // The ceilings come last, since their buffer is larger than many models and must not count in the peak.
  if (!options.bench.noCeilings) {
    if (options.config.memoryBytes == 0) {
      report.ceilings = measureCeilings({.threads = options.config.threads});
    } else {
      printNote("note: the ceilings are not measured under --memory, since that takes a large buffer.");
    }
  }
  options.json ? printBenchJson(report) : printBenchTable(report);
}

}  // namespace reprise::cli
