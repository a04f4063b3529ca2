#include "backends/cpu/cpu_backend.h"

#include <gmock/gmock.h>

#include <atomic>
#include <numeric>
#include <thread>
#include <utility>

#include "backends/cpu/shares.h"
#include "backends/cpu/weight_cache.h"
#include "backends/harness.h"
#include "base/core_turn.h"
#include "base/system.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise::testing {
namespace {

namespace fs = std::filesystem;

std::span<const std::byte> bytesOf(const std::string& text) { return std::as_bytes(std::span(text)); }

TEST(CpuBackend, NamesTheInstructionSetsThatWork) {
  EXPECT_THAT([] { makeCpuBackend({.isa = "mmx"}); }, failsWith(ErrorKind::kUnsupported, "mmx", "portable"));
}

TEST(TaperedParts, CoverEverythingOnceAndKeepBigAndLittleCoresBusy) {
  constexpr int kCount = 1536;
  for (const std::vector<double>& speeds :
       {std::vector{1.0, 0.5}, {1, 1, 1, 1, 0.35, 0.35, 0.35, 0.35}, {0.6, 0.6, 0.6, 0.6, 1, 1}}) {
    const int threads = static_cast<int>(speeds.size());
    std::vector<double> busy(threads);
    int next = 0;
    for (int task = 0; task < cpu::kTaperRounds * threads; ++task) {
      const cpu::Range part = cpu::taperedPartOf(kCount, task, threads);
      EXPECT_EQ(part.begin, std::exchange(next, part.end));
      const auto thread = std::ranges::min_element(busy) - busy.begin();
      busy[thread] += (part.end - part.begin) / speeds[thread];
    }
    EXPECT_EQ(next, kCount);
    // Equal shares would take 1.2 to 1.9 times the ideal.
    EXPECT_LT(std::ranges::max(busy), 1.1 * kCount / std::accumulate(speeds.begin(), speeds.end(), 0.0));
  }
}

TEST(CpuBackend, RefusesAnAbsurdCountOfThreads) {
  EXPECT_THAT([] { makeCpuBackend({.threads = 100000}); }, failsWith(ErrorKind::kInvalidInput, "--threads"));
}

// A step of many phases, each of which doubles a value that starts at 1.
class LongStep : public ::testing::Test {
 protected:
  static constexpr int kPhases = 12;
  static constexpr int kRows = 20;

  static Program doubling(RandomWeights& random) {
    Builder b(Precision::kStored);
    Value x = b.input(1);
    for (int phase = 0; phase < kPhases; ++phase) x = b.linear(x, {random.fromValues({2}, 1)});
    b.expose(x, Rows::kTokens);
    return b.finish();
  }

  LongStep() { inputs.input({}, inputs.addRows(kRows) + kRows - 1)[0] = 1; }
  float result() const { return executable->exposed({})[kRows - 1][0]; }

  RandomWeights random;
  Program program = doubling(random);
  StepLimits limits{kRows, 0, 1, kRows};
  std::unique_ptr<Executable> executable = makeCpuBackend({.threads = 2})->bind(program, limits);
  StepInputs inputs{program, limits};
};

TEST_F(LongStep, WaitsForItsTurnOnTheCores) {
  std::jthread stepper;
  {
    const CoreTurn all(usableCores());
    stepper = std::jthread([&] { executable->step(inputs); });
    while (CoreTurn::waiting() == 0) std::this_thread::yield();
    EXPECT_EQ(result(), 0);
  }
  stepper.join();
  EXPECT_EQ(result(), 1 << kPhases);
}

TEST_F(LongStep, HandsTheCoresToAnotherAndThenGoesOn) {
  std::atomic<int> asked = 0;
  int askedAtHandOver = 0;
  std::jthread other;
  // Asked between phases, this makes one of them long.
  inputs.abandonWhen([&] {
    if (++asked != 3) return false;
    other = std::jthread([&] {
      const CoreTurn all(usableCores());
      askedAtHandOver = asked;
    });
    while (CoreTurn::waiting() == 0) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    return false;
  });
  executable->step(inputs);
  other.join();
  EXPECT_LT(askedAtHandOver, kPhases / 2);
  EXPECT_EQ(result(), 1 << kPhases);
}

TEST_F(LongStep, StopsWhenAbandonedAndCanRunAgain) {
  int asked = 0;
  inputs.abandonWhen([&] { return ++asked > 3; });
  executable->step(inputs);
  EXPECT_LT(result(), 1 << kPhases);
  inputs.abandonWhen({});
  executable->step(inputs);
  EXPECT_EQ(result(), 1 << kPhases);
}

TEST(WeightCache, RemovesTheEntryUsedLongestAgo) {
  const TempDir folder;
  const cpu::WeightCache cache(folder.path(), 250);
  const std::string content(100, 'x');
  cache.store("a", bytesOf(content));
  cache.store("b", bytesOf(content));
  fs::last_write_time(folder.path() / "a.panels", fs::file_time_type::clock::now() - std::chrono::hours(2));
  fs::last_write_time(folder.path() / "b.panels", fs::file_time_type::clock::now() - std::chrono::hours(1));
  ASSERT_NE(cache.find("a", 100), nullptr);
  cache.store("c", bytesOf(content));
  EXPECT_NE(cache.find("a", 100), nullptr);
  EXPECT_EQ(cache.find("b", 100), nullptr);
  EXPECT_NE(cache.find("c", 100), nullptr);
}

// A model of one matrix in a file, large enough to be worth caching.
class CachedModel : public ::testing::Test {
 protected:
  static constexpr int kWidth = 20000;

  void write(float value) const {
    const std::vector<float> values(size_t{kTokens} * kWidth, value);
    fs::rename(folder.write("new", {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}),
               model);
  }

  // The first weight, as the back end has it.
  float load(const fs::path& cacheFolder) {
    const auto file = std::make_shared<const MappedFile>(model);
    Builder b(Precision::kStored);
    const Program program =
        b.finish(b.embedTokens(Matrix({"table", DType::kF32, {kTokens, kWidth}, file->bytes(), file})));
    const auto backend = makeCpuBackend({.weightCache = cacheFolder});
    packed = false;
    backend->bind(program, {1, 1, 1, 4, 4}, [&](uint64_t /*done*/, uint64_t /*total*/) { packed = true; });
    return feed(*backend, program, {.tokens = 1}).front();
  }

  TempDir folder;
  fs::path model = folder.path() / "model";
  fs::path cache = folder.path() / "cache";
  bool packed = false;
};

TEST_F(CachedModel, IsPackedOnceAndAgainWhenItsFileChanges) {
  write(1);
  EXPECT_EQ(load(cache), 1);
  EXPECT_TRUE(packed);
  EXPECT_EQ(load(cache), 1);
  EXPECT_FALSE(packed);
  write(2);
  EXPECT_EQ(load(cache), 2);
  EXPECT_TRUE(packed);
}

TEST_F(CachedModel, IsPackedAgainWhenItsEntryIsCutShort) {
  write(3);
  load(cache);
  fs::resize_file(fs::directory_iterator(cache)->path(), 1000);
  EXPECT_EQ(load(cache), 3);
  EXPECT_TRUE(packed);
}

TEST_F(CachedModel, LoadsWhereTheCacheCannotBeWritten) {
  write(4);
  EXPECT_EQ(load(folder.write("a file", "") / "cache"), 4);
}

}  // namespace
}  // namespace reprise::testing
