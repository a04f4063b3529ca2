// Times the first token of two questions about each image, and exits with 1 unless the second comes 10 times sooner.
//   image_reuse_bench MODEL IMAGE...
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "base/stopwatch.h"
#include "reprise/runtime.h"

namespace {

constexpr double kBar = 10;
constexpr size_t kRounds = 3;

struct Asked {
  double seconds = 0;
  reprise::CacheReport cache;
};

// From the path, so that reading, decoding and scaling count.
Asked ask(reprise::LLMInferenceRuntime& runtime, const std::string& image, const std::string& question,
          const std::string& salt) {
  reprise::LLMGenerationRequest::Request request;
  request.messages = {{"user", {{"image", image}, {"text", question}}}};
  request.maxGenerateLength = 1;
  request.cacheSalt = salt;
  const reprise::Stopwatch stopwatch;
  const reprise::GenerationResult result = runtime.submit(request).result();
  if (result.error) throw reprise::Error(*result.error);
  return {stopwatch.seconds(), result.cache};
}

// The median leaves out a first round that also touches the weights for the first time.
Asked medianOf(std::array<Asked, kRounds> rounds) {
  std::ranges::sort(rounds, {}, &Asked::seconds);
  return rounds[kRounds / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    fmt::print(stderr, "usage: image_reuse_bench MODEL IMAGE...\n");
    return 2;
  }
  reprise::LLMInferenceRuntime runtime(argv[1]);
  fmt::print("| Image | First question | Second question | Reused tokens | Sooner |\n|---|---|---|---|---|\n");
  bool met = true;
  for (int i = 2; i < argc; ++i) {
    std::array<Asked, kRounds> firsts;
    std::array<Asked, kRounds> seconds;
    for (size_t round = 0; round < kRounds; ++round) {
      // Under a salt of its own, each round meets the image as new.
      const std::string salt = fmt::format("{} {}", i, round);
      firsts[round] = ask(runtime, argv[i], "Describe this image in one sentence.", salt);
      seconds[round] = ask(runtime, argv[i], "Which colour takes up most of this image, and where is it?", salt);
    }
    const Asked first = medianOf(firsts);
    const Asked second = medianOf(seconds);
    const double ratio = first.seconds / second.seconds;
    met = met && ratio >= kBar;
    fmt::print("| {} | {:.2f} s | {:.3f} s | {} of {} | {:.0f}x{} |\n", argv[i], first.seconds, second.seconds,
               second.cache.reusedTokens, second.cache.reusedTokens + second.cache.computedTokens, ratio,
               ratio >= kBar ? "" : ", missed");
  }
  return met ? 0 : 1;
} catch (const reprise::Error& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
