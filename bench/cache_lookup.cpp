// Times ContextCacheManager::acquire as the cache grows, and prints JSON. Managers that differ only in the number of
// prompts they hold take turns probe by probe, so that a change in the machine's speed reaches all of them alike.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <list>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/stopwatch.h"
#include "cache/context_cache_manager.h"

namespace reprise {
namespace {

constexpr std::array kEntries{500, 5'000, 50'000};
constexpr int kProbesInARow = 3'000;
constexpr int kProbesAfterSteps = 100;
constexpr size_t kStepBytes = 64 << 20;
constexpr int kPageSize = 16;
// The system prompt ends inside a page, so all prompts branch from one node, and only after some tokens in common.
constexpr int kSystemTokens = 56;
constexpr int kPromptTokens = 107;
constexpr int kMessageEnd = kPromptTokens - 4;
constexpr int kVocabulary = 32'000;

using Tokens = std::vector<int32_t>;

// Copying a block takes the same time whatever the cache holds, and would only hide growth.
class NoStorage : public BlockStorage {
  void copy(int, int, int) override {}
  void read(int, int, std::span<std::byte>) override {}
  void write(int, int, std::span<const std::byte>) override {}
};

// With room for the largest number of prompts.
CacheLayout layoutOf(std::string_view model) {
  const int blocks = 8 * kEntries.back();
  CacheLayout layout{.pageSize = kPageSize, .context = 4096, .maxRun = 512, .groups = {{{}, blocks, 1 << 16}}};
  if (model == "window") layout.groups.push_back({{.window = 32}, blocks, 1 << 16});
  if (model == "hybrid") layout.slots = blocks;
  layout.slotBytes = 1 << 20;
  return layout;
}

// Ids spread like words: the rank's logarithm is uniform.
Tokens promptOf(int seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> exponent;
  Tokens prompt(kPromptTokens);
  for (int i = 0; i < kPromptTokens; ++i) {
    prompt[i] = i < kSystemTokens ? i : static_cast<int32_t>(std::pow(kVocabulary, exponent(random)));
  }
  return prompt;
}

CacheRequest requestOf(int seed) {
  return {{.systemEnd = kSystemTokens, .lastMessageEnd = kMessageEnd}, promptOf(seed), kPromptTokens + 64, kPageSize};
}

class FilledCache {
 public:
  FilledCache(std::string_view model, int entries)
      : entries_(entries), manager_(layoutOf(model), {}, storage_, nullptr) {
    for (int seed = 0; seed < entries; ++seed) {
      CacheRequest request = requestOf(seed);
      CacheLease lease = manager_.acquire(request).value();
      if (!lease.prepare(kPromptTokens - lease.computed())) fail(ErrorKind::kInternal, "a prompt does not fit.");
      lease.advance();
      lease.finish();
    }
  }

  // In microseconds. The lease is dropped unused, so the cache keeps its size.
  double probe(bool repeated, std::mt19937& random) {
    const int draw = static_cast<int>(random() >> 2);
    CacheRequest request = requestOf(repeated ? draw % entries_ : entries_ + draw);
    const Stopwatch stopwatch;
    const std::optional<CacheLease> lease = manager_.acquire(request);
    const double seconds = stopwatch.seconds();
    if (lease.value().computed() < (repeated ? kPromptTokens - 1 : kSystemTokens)) {
      fail(ErrorKind::kInternal, "a probe reused only {} tokens.", lease->computed());
    }
    return 1e6 * seconds;
  }

 private:
  int entries_;
  NoStorage storage_;
  ContextCacheManager manager_;
};

// A model's step streams its weights through the processor's caches, and leaves none of the manager's tables there.
// Without it, a small manager stays in those caches and a large one cannot.
void imitateStep() {
  static std::vector<char> weights(kStepBytes);
  volatile char* bytes = weights.data();
  for (size_t i = 0; i < kStepBytes; i += 64) static_cast<void>(+bytes[i]);
}

std::string measure(std::string_view model, std::list<FilledCache>& caches, bool repeated, bool afterStep) {
  const int probes = afterStep ? kProbesAfterSteps : kProbesInARow;
  std::mt19937 random(1);
  std::array<std::vector<double>, kEntries.size()> times;
  for (int probe = 0; probe < probes; ++probe) {
    auto* own = times.data();
    for (FilledCache& cache : caches) {
      if (afterStep) imitateStep();
      own++->push_back(cache.probe(repeated, random));
    }
  }
  std::vector<double> medians;
  std::vector<double> growth;
  for (std::vector<double>& own : times) {
    std::ranges::sort(own);
    if (!medians.empty()) growth.push_back(own[probes / 2] / medians.back());
    medians.push_back(own[probes / 2]);
  }
  return fmt::format(R"({{"model": "{}", "probe": "{}", "after_step": {}, )"
                     R"("entries": [{}], "median_us": [{:.2f}], "growth": [{:.3f}]}})",
                     model, repeated ? "repeated" : "new", afterStep, fmt::join(kEntries, ", "),
                     fmt::join(medians, ", "), fmt::join(growth, ", "));
}

}  // namespace
}  // namespace reprise

int main() try {
  std::vector<std::string> rows;
  for (const char* model : {"dense", "window", "hybrid"}) {
    std::list<reprise::FilledCache> caches;
    for (const int entries : reprise::kEntries) caches.emplace_back(model, entries);
    for (const bool afterStep : {false, true}) {
      for (const bool repeated : {false, true}) rows.push_back(reprise::measure(model, caches, repeated, afterStep));
    }
  }
  fmt::print("[\n  {}\n]\n", fmt::join(rows, ",\n  "));
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
