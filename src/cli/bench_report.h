#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/ceilings.h"
#include "program/cost.h"

namespace reprise::cli {

struct BenchTest {
  std::string name;
  int sequences = 1;
  int depth = 0;         // tokens of each sequence that come first, and are not timed
  int tokens = 0;        // timed tokens of each sequence
  bool prefill = false;  // they run in chunks, rather than one by one
  int run = 1;           // otherwise, those of one step, each with its logits

  double timedTokens() const { return static_cast<double>(sequences) * tokens; }
};

// What an op, or several, took in one pass of a test.
struct OpTotal {
  std::string name;
  double seconds = 0;
  double bytes = 0;
  double int8Ops = 0;
  double fp32Ops = 0;

  OpTotal& operator+=(const OpTotal& other);
};

struct BenchResult {
  BenchTest test;
  std::vector<double> samples;  // tokens a second
  std::vector<OpTotal> ops;

  // On a GPU.
  std::vector<double> eagerSamples;     // of a decoding test, without graphs
  std::vector<MatrixProduct> products;  // of a prefill
  std::optional<double> cublasSeconds;  // for those
};

struct BenchReport {
  std::string model;
  std::string weights;
  std::string kv;
  std::string processor;
  std::string backend;
  bool profiled = false;
  std::vector<BenchResult> results;
  std::optional<Ceilings> ceilings;  // a GPU has only its bandwidth
  uint64_t peakMemoryBytes = 0;
};

void printBenchTable(const BenchReport& report);
void printBenchJson(const BenchReport& report);

}  // namespace reprise::cli
