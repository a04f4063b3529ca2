// Times one step of a model that has a single block, for bench/blocks.py. It prints the seconds of each repeat.
//   block_bench NAME FOLDER ROWS stored|q8|q4 THREADS REPEATS

#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "formats/checkpoint.h"
#include "models/family.h"
#include "models/omni/audio_encoder.h"
#include "models/video/denoiser.h"
#include "models/video/video_decoder.h"
#include "sound_blocks.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

// Only the last row's logits are wanted, so unless the layer's output is exposed, most of it would run for that alone.
Program wholeLayer(const fs::path& folder, Precision precision) {
  const auto expose = [](Builder& ops, int layer, Value x) {
    if (layer == 1) ops.expose(x, Rows::kTokens);
  };
  return assemble(openCheckpoint(folder), precision, {.onLayer = expose}).program;
}

const std::map<std::string, Program (*)(const fs::path& folder, Precision precision)> kBlocks = {
    {"omni-thinker", wholeLayer},
    {"omni-audio",
     [](const fs::path& folder, Precision p) { return AudioEncoder(openCheckpoint(folder), p).program(); }},
    {"h3-denoiser", [](const fs::path& folder, Precision p) { return video::buildDenoiser(folder, p).blocks; }},
    {"h3-attention", [](const fs::path& folder, Precision p) { return video::buildDenoiser(folder, p).blocks; }},
    {"h3-video-decoder",
     [](const fs::path& folder, Precision p) { return video::buildVideoDecoder(folder, p).program; }},
    {"code2wav-768", soundBlock},
    {"code2wav-96", soundBlock},
    {"h3-audio-512", soundBlock},
    {"h3-audio-8", soundBlock},
};

const std::map<std::string, Precision> kPrecisions = {
    {"stored", Precision::kStored}, {"q8", Precision::kQ8}, {"q4", Precision::kQ4}};

void timeSteps(const Program& program, int rows, int threads, int repeats) {
  constexpr int kPageSize = 64;
  std::vector<PageId> pages;
  for (int page = 0; page < ceilDiv(rows, kPageSize); ++page) pages.push_back(PageId{page});
  const std::vector<std::span<const PageId>> tables(program.pageGroups.size(), pages);
  const int outputs = program.logits == kNoValue ? 0 : 1;
  const StepLimits limits{.maxRows = rows,
                          .maxOutputs = program.mergedRows > 0 ? rows : outputs,
                          .maxSequences = 1,
                          .context = rows,
                          .pageSize = kPageSize,
                          .pages = std::vector(tables.size(), static_cast<int>(pages.size())),
                          .slots = program.recurrent.empty() ? 0 : 1};
  const auto backend = makeCpuBackend({.threads = threads});
  const auto executable = backend->bind(program, limits);

  std::mt19937 engine(rows);
  const auto randomize = [&](std::span<float> values) {
    for (float& value : values) value = std::uniform_real_distribution(-1.0F, 1.0F)(engine);
  };
  StepInputs inputs(program, limits);
  const SequenceState state{tables, limits.slots > 0 ? SlotId{0} : kNoSlot};
  if (program.mergedRows > 0) {
    inputs.addRows(rows, state);
  } else {
    // Different rows let a router choose different experts.
    std::vector<int32_t> tokens(rows);
    const int choices = program.vocabularySize() > 0 ? program.vocabularySize() : 1;
    for (int row = 0; row < rows; ++row) tokens[row] = row % choices;
    inputs.add(tokens, 0, state, outputs);
  }
  for (int row = 0; row < rows; ++row) {
    for (size_t id = 0; id < program.inputWidths.size(); ++id) randomize(inputs.input(static_cast<InputId>(id), row));
  }
  if (limits.slots > 0) {
    std::vector<float> slot(backend->measure(program, limits).perBlock.back() / sizeof(float));
    randomize(slot);
    executable->writeState(program.recurrentPool(), 0, std::as_bytes(std::span(slot)));
  }
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const Stopwatch clock;
    executable->step(inputs);
    fmt::print("{}\n", clock.seconds());
  }
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const reprise::Program program = reprise::kBlocks.at(words.at(0))(words.at(1), reprise::kPrecisions.at(words.at(3)));
  reprise::timeSteps(program, std::stoi(words.at(2)), std::stoi(words.at(4)), std::stoi(words.at(5)));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\nusage: block_bench NAME FOLDER ROWS stored|q8|q4 THREADS REPEATS\n", error.what());
  return 1;
}
