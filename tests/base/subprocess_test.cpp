#include "base/subprocess.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <string>

#include "support/expect_error.h"

namespace reprise {
namespace {

using testing::failsWith;

TEST(Subprocess, PassesMoreThanAPipeHoldsInBothDirections) {
  const std::string half(300'000, 'x');
  Subprocess cat({"cat"});
  cat.write(half);
  cat.write(half);
  EXPECT_EQ(cat.finish(), half + half);
}

TEST(Subprocess, ArgumentsReachTheProgramAsTheyStand) {
  EXPECT_EQ(runProgram({"echo", "$HOME; `id` *"}, ""), "$HOME; `id` *\n");
}

TEST(Subprocess, AProgramMayLeaveItsInputUnread) { EXPECT_EQ(runProgram({"true"}, std::string(300'000, 'x')), ""); }

TEST(Subprocess, InheritsNoOtherDescriptor) {
  const int file = open("/dev/null", O_RDONLY);
  const int high = fcntl(file, F_DUPFD, 200);
  EXPECT_THAT([&] { runProgram({"test", "-e", "/dev/fd/" + std::to_string(high)}, ""); }, failsWith(ErrorKind::kIo));
  EXPECT_NO_THROW(runProgram({"test", "-e", "/dev/fd/1"}, ""));
  close(high);
  close(file);
}

TEST(Subprocess, SaysWhyAProgramFailed) {
  EXPECT_THAT(
      [] {
        runProgram({"cat", "/no/such/file"}, "");
      },
      failsWith(ErrorKind::kIo, "cat exited with 1", "/no/such/file"));
  EXPECT_THAT([] { runProgram({"no-such-program"}, ""); }, failsWith(ErrorKind::kNotFound, "no-such-program"));
  EXPECT_TRUE(hasProgram("cat"));
  EXPECT_FALSE(hasProgram("no-such-program"));
}

TEST(Subprocess, EndsAProgramAtItsLimitsAndOnACancel) {
  EXPECT_THAT([] { runProgram({"yes"}, "", {.maxOutputBytes = 1000}); }, failsWith(ErrorKind::kCapacity, "1000 bytes"));
  EXPECT_THAT(
      [] {
        runProgram({"sleep", "1000"}, "", {.timeLimit = std::chrono::milliseconds(20)});
      },
      failsWith(ErrorKind::kCapacity, "0.02 s"));
  EXPECT_THAT(
      [] {
        runProgram({"sleep", "1000"}, "", {.cancelled = [] { return true; }});
      },
      failsWith(ErrorKind::kIo, "cancelled"));
}

}  // namespace
}  // namespace reprise
