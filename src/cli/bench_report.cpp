#include "cli/bench_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/numbers.h"
#include "cli/console.h"

namespace reprise::cli {
namespace {

constexpr double kGiga = 1e9;

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

// The range of the samples, as a share of their median.
double spread(const std::vector<double>& samples) {
  const auto [lowest, highest] = std::ranges::minmax(samples);
  return (highest - lowest) / median(samples);
}

OpTotal totalOf(const BenchResult& result) {
  OpTotal total;
  for (const OpTotal& op : result.ops) total += op;
  return total;
}

bool knowsArithmetic(const Ceilings& ceilings) { return ceilings.fp32OpsPerSecond > 0; }

// Of the speed that there would be if reading weights and state, or else the matrix products, were all that took time.
std::optional<double> shareOfCeiling(const BenchResult& result, const std::optional<Ceilings>& ceilings) {
  if (!ceilings) return std::nullopt;
  const OpTotal total = totalOf(result);
  double seconds = total.bytes / ceilings->bytesPerSecond;
  if (knowsArithmetic(*ceilings)) {
    seconds = std::max(seconds, total.int8Ops > 0 ? total.int8Ops / ceilings->int8OpsPerSecond
                                                  : total.fp32Ops / ceilings->fp32OpsPerSecond);
  } else if (result.test.prefill) {
    return std::nullopt;
  }
  return median(result.samples) * seconds / result.test.timedTokens();
}

// What a GPU's speed is held against.
struct Baseline {
  const char* key;
  const char* label;
  double tokensPerSecond;
};

std::optional<Baseline> baselineOf(const BenchResult& result) {
  if (result.cublasSeconds) {
    return Baseline{"cublas", "its matrix products alone in fp16 cuBLAS",
                    result.test.timedTokens() / *result.cublasSeconds};
  }
  if (result.eagerSamples.empty()) return std::nullopt;
  return Baseline{"eager", "without graphs", median(result.eagerSamples)};
}

std::string baselineTable(const BenchReport& report) {
  std::string table;
  for (const BenchResult& result : report.results) {
    if (const std::optional<Baseline> baseline = baselineOf(result)) {
      table +=
          fmt::format("{:<9}{:>7.2f}x{:>21.1f}  {}\n", result.test.name,
                      median(result.samples) / baseline->tokensPerSecond, baseline->tokensPerSecond, baseline->label);
    }
  }
  return table.empty() ? "" : fmt::format("\n{:<9}{:>8}{:>21}\n{}", "Test", "Ratio", "Tokens/s of baseline", table);
}

// The kinds of op that took any time, the slowest first.
std::vector<OpTotal> profileOf(const BenchResult& result) {
  std::vector<OpTotal> kinds;
  for (const OpTotal& op : result.ops) {
    const auto kind = std::ranges::find(kinds, op.name, &OpTotal::name);
    kind == kinds.end() ? kinds.emplace_back(op) : * kind += op;
  }
  std::erase_if(kinds, [](const OpTotal& kind) { return kind.seconds == 0; });
  std::ranges::sort(kinds, std::greater(), &OpTotal::seconds);
  return kinds;
}

std::string describeSize(const BenchTest& test) {
  std::string size = withCommas(test.tokens);
  if (test.run > 1) size = fmt::format("{} in {}s", size, test.run);
  if (test.sequences > 1) size = fmt::format("{} x {}", test.sequences, size);
  return test.depth > 0 ? fmt::format("{} after {}", size, withCommas(test.depth)) : size;
}

std::string profileTable(const BenchResult& result) {
  std::string table = fmt::format("\n{:<28}{:>10}{:>8}{:>9}{:>12}{:>12}\n", "Ops of " + result.test.name, "ms", "Share",
                                  "GB/s", "int8 GOP/s", "fp32 GOP/s");
  const double seconds = totalOf(result).seconds;
  for (const OpTotal& op : profileOf(result)) {
    const double scale = 1 / (op.seconds * kGiga);
    table += fmt::format("{:<28}{:>10.1f}{:>7.1f}%{:>9.1f}{:>12.1f}{:>12.1f}\n", op.name, op.seconds * 1000,
                         100 * op.seconds / seconds, op.bytes * scale, op.int8Ops * scale, op.fp32Ops * scale);
  }
  return table;
}

Json rates(double bytes, double int8Ops, double fp32Ops) {
  return {{"bytes_per_second", bytes}, {"int8_ops_per_second", int8Ops}, {"fp32_ops_per_second", fp32Ops}};
}

Json toJson(const Ceilings& ceilings) {
  if (!knowsArithmetic(ceilings)) return {{"bytes_per_second", ceilings.bytesPerSecond}};
  return rates(ceilings.bytesPerSecond, ceilings.int8OpsPerSecond, ceilings.fp32OpsPerSecond);
}

Json toJson(const BenchResult& result, const BenchReport& report) {
  const double speed = median(result.samples);
  const std::optional<double> share = shareOfCeiling(result, report.ceilings);
  Json test = {{"tokens_per_second", speed},         {"samples", result.samples},
               {"spread", spread(result.samples)},   {"share_of_ceiling", share ? Json(*share) : Json()},
               {"sequences", result.test.sequences}, {"depth", result.test.depth},
               {"tokens", result.test.tokens}};
  if (const std::optional<Baseline> baseline = baselineOf(result)) {
    test[baseline->key] = {{"tokens_per_second", baseline->tokensPerSecond},
                           {"ratio", speed / baseline->tokensPerSecond}};
  }
  for (const OpTotal& op : profileOf(result)) {
    Json& entry = test["profile"][op.name];
    entry = rates(op.bytes / op.seconds, op.int8Ops / op.seconds, op.fp32Ops / op.seconds);
    entry["seconds"] = op.seconds;
  }
  return test;
}

}  // namespace

OpTotal& OpTotal::operator+=(const OpTotal& other) {
  seconds += other.seconds;
  bytes += other.bytes;
  int8Ops += other.int8Ops;
  fp32Ops += other.fp32Ops;
  return *this;
}

void printBenchTable(const BenchReport& report) {
  const std::optional<Ceilings>& ceilings = report.ceilings;
  std::string text = fmt::format("Model        {}, weights {}, kv {}\nProcessor    {}\nBack end     {}\n", report.model,
                                 report.weights, report.kv, report.processor, report.backend);
  if (ceilings && !knowsArithmetic(*ceilings)) {
    text += fmt::format("Ceiling      {:.1f} GB/s\n", ceilings->bytesPerSecond / kGiga);
  } else if (ceilings) {
    text += fmt::format("Ceilings     {:.1f} GB/s, {:.0f} int8 GOP/s, {:.0f} fp32 GOP/s\n",
                        ceilings->bytesPerSecond / kGiga, ceilings->int8OpsPerSecond / kGiga,
                        ceilings->fp32OpsPerSecond / kGiga);
  }
  text += fmt::format("Peak memory  {}\n\n{:<9}{:<19}{:>10}{:>8}{}\n", formatBytes(report.peakMemoryBytes), "Test",
                      "Tokens", "Tokens/s", "Spread", ceilings ? "  Of ceiling" : "");
  for (const BenchResult& result : report.results) {
    const double speed = median(result.samples);
    const std::optional<double> share = shareOfCeiling(result, ceilings);
    text += fmt::format("{:<9}{:<19}{:>10.1f}{:>7.1f}%{}\n", result.test.name, describeSize(result.test), speed,
                        100 * spread(result.samples), share ? fmt::format("{:>11.0f}%", 100 * *share) : "");
  }
  text += baselineTable(report);
  if (report.profiled) {
    for (const BenchResult& result : report.results) text += profileTable(result);
  }
  print(text);
}

void printBenchJson(const BenchReport& report) {
  const std::optional<Ceilings>& ceilings = report.ceilings;
  Json tests;
  for (const BenchResult& result : report.results) tests[result.test.name] = toJson(result, report);
  printJson({{"model", report.model},
             {"weights", report.weights},
             {"kv", report.kv},
             {"processor", report.processor},
             {"backend", report.backend},
             {"ceilings", ceilings ? toJson(*ceilings) : Json()},
             {"tests", tests},
             {"peak_memory_bytes", report.peakMemoryBytes}});
}

}  // namespace reprise::cli
