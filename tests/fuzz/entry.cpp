// libFuzzer's entry points: REPRISE_FUZZ_TARGET=gguf fuzzer [-max_total_time=600] CORPUS

#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "fuzz/mutator.h"
#include "fuzz/targets.h"

namespace {

const reprise::testing::FuzzTarget& chosenTarget() {
  static const auto* const kTarget = [] {
    const auto targets = reprise::testing::fuzzTargets();
    const char* name = std::getenv("REPRISE_FUZZ_TARGET");
    for (const auto& target : targets) {
      if (name != nullptr && target.name == name) return &target;
    }
    for (const auto& target : targets) fmt::print(stderr, "{}\n", target.name);
    fmt::print(stderr, "error: set REPRISE_FUZZ_TARGET to one of these.\n");
    std::exit(2);
  }();
  return *kTarget;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer sets the names and types.

// Puts the seeds into the corpus, if the last argument is a folder.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::vector<std::string> seeds = chosenTarget().seeds();
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  for (size_t index = 0; index < seeds.size() && std::filesystem::is_directory(corpus); ++index) {
    std::ofstream(corpus / fmt::format("seed-{}", index), std::ios::binary) << seeds[index];
  }
  return 0;
}

// Weak, since every build compiles this file and only one has libFuzzer.
extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

// libFuzzer's own changes seldom leave JSON whole, or hit the header of a model's file, so half are ours.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  reprise::testing::Mutator mutator(seed);
  if (size == 0 || mutator.below(2) == 0) return LLVMFuzzerMutate(data, size, room);
  char* text = reinterpret_cast<char*>(data);
  return mutator.changed({text, size}).copy(text, room);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosenTarget().accepts({reinterpret_cast<const char*>(data), size});
  return 0;
}

// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
