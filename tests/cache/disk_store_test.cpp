#include "cache/disk_store.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "base/files.h"
#include "cache/disk_entry.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using enum DiskStore::WhenFull;

constexpr size_t kBlock = 4096;
constexpr size_t kSmall = 1000;  // takes one block

BlockHash keyOf(int number) { return derivedHash({}, number); }

std::string contentOf(int number, size_t size) {
  std::string content = toHex(keyOf(number)) + "|";
  while (content.size() < size) content += content;
  content.resize(size);
  return content;
}

bool put(DiskStore& store, int number, size_t size = kSmall, DiskStore::WhenFull whenFull = kWait) {
  return store.write(keyOf(number), size, whenFull, [&](std::span<std::byte> room) {
    std::memcpy(room.data(), contentOf(number, size).data(), size);
  });
}

// Whether it hits. Wrong bytes fail the test.
bool hits(DiskStore& store, int number, size_t size = kSmall) {
  std::string content(size, '\0');
  if (!store.read(keyOf(number), std::as_writable_bytes(std::span(content)))) return false;
  EXPECT_TRUE(content == contentOf(number, size)) << "entry " << number;
  return true;
}

// The parent must have no store open, since a thread does not survive a fork.
pid_t inChild(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child == 0) _exit(work() && !::testing::Test::HasFailure() ? 0 : 1);
  return child;
}

int statusOf(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class DiskStoreTest : public ::testing::Test {
 protected:
  DiskStore open(uint64_t maxBytes = 64 << 20, size_t queueBytes = 4 << 20) const {
    return DiskStore({folder_, maxBytes, queueBytes});
  }
  fs::path fileOf(int number) const { return files_ / (toHex(keyOf(number)) + ".state"); }

  uint64_t bytesIn(std::string_view extension) const {
    uint64_t bytes = 0;
    for (const auto& file : fs::directory_iterator(files_)) {
      if (file.path().extension() == extension) bytes += file.file_size();
    }
    return bytes;
  }

  testing::TempDir dir_;
  fs::path folder_ = dir_.path() / "new" / "cache";
  fs::path files_ = folder_ / "reprise-context";
};

TEST_F(DiskStoreTest, ReadsAtOnceAndAfterARestart) {
  const std::vector<size_t> sizes = {0, 1, 63, 256 << 10, 700'001};
  {
    DiskStore store = open(64 << 20, 1 << 20);
    for (int i = 0; i < 50; ++i) {
      EXPECT_FALSE(store.contains(keyOf(i)));
      ASSERT_TRUE(put(store, i, sizes[i % 5]));
      EXPECT_EQ(store.sizeOf(keyOf(i)), sizes[i % 5]);
      EXPECT_TRUE(hits(store, i, sizes[i % 5]));
    }
    EXPECT_FALSE(put(store, 99, 2 << 20));
  }
  DiskStore store = open();
  for (int i = 0; i < 50; ++i) EXPECT_TRUE(hits(store, i, sizes[i % 5])) << i;
  EXPECT_FALSE(hits(store, 99));
}

TEST_F(DiskStoreTest, OnlyTheOwnerCanRead) {
  const mode_t earlier = umask(0);
  {
    DiskStore store = open();
    put(store, 1);
    store.pin(keyOf(2), "label", {});
  }
  umask(earlier);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  for (const auto& file : fs::recursive_directory_iterator(folder_)) {
    EXPECT_EQ(static_cast<int>(file.status().permissions()), file.is_directory() ? 0700 : 0600) << file.path();
  }
}

TEST_F(DiskStoreTest, RefusesAFolderThatIsAFile) {
  const fs::path file = dir_.write("file", "");
  EXPECT_THAT([&] { DiskStore({file, kBlock}); }, testing::failsWith(ErrorKind::kNotFound, file.string()));
}

TEST_F(DiskStoreTest, DamageOfEveryKindCostsAMissAndHeals) {
  DiskStore store = open();
  const auto rewrite = [&](const std::function<void(std::string&)>& change) {
    std::string content = readFile(fileOf(1), kBlock);
    change(content);
    dir_.write(fileOf(1), content);
  };
  std::map<std::string, std::function<void()>> damages = {
      {"emptied", [&] { fs::resize_file(fileOf(1), 0); }},
      {"cut to its header", [&] { fs::resize_file(fileOf(1), kDiskHeaderBytes); }},
      {"a byte short", [&] { rewrite([](std::string& content) { content.pop_back(); }); }},
      {"a byte long", [&] { rewrite([](std::string& content) { content += 'x'; }); }},
      {"zeroed", [&] { rewrite([](std::string& content) { std::ranges::fill(content, 0); }); }},
      {"of another version", [&] { rewrite([](std::string& content) { ++content[8]; }); }},
      {"swapped", [&] { fs::copy_file(fileOf(2), fileOf(1), fs::copy_options::overwrite_existing); }},
      {"a pipe", [&] { fs::remove(fileOf(1)), mkfifo(fileOf(1).c_str(), 0600); }},
      {"gone with its folder", [&] { fs::remove_all(dir_.path() / "new"); }},
  };
  for (size_t at = 0; at < kDiskHeaderBytes + kSmall; at += at < kDiskHeaderBytes ? 1 : 111) {
    damages["flipped at " + std::to_string(at)] = [&, at] { rewrite([&](std::string& content) { content[at] ^= 1; }); };
  }
  for (const auto& [name, damage] : damages) {
    put(store, 1);
    put(store, 2);
    store.flush();
    ASSERT_TRUE(hits(store, 1)) << "before it was " << name;
    damage();
    EXPECT_FALSE(hits(store, 1)) << name;
    EXPECT_FALSE(store.contains(keyOf(1))) << name;
  }
}

TEST_F(DiskStoreTest, ChecksEveryPieceOfALargeEntry) {
  constexpr size_t kSize = 1 << 20;
  DiskStore store = open();
  for (size_t at = 100; at < kSize; at += kSize / 4) {
    put(store, 1, kSize);
    store.flush();
    std::fstream(fileOf(1)).seekp(static_cast<std::streamoff>(at)).put('!');
    EXPECT_FALSE(hits(store, 1, kSize)) << at;
  }
}

TEST_F(DiskStoreTest, RemovesWhatWasUsedLongestAgoButNothingPinned) {
  ASSERT_TRUE(open().pin(keyOf(100), "saved", std::vector{keyOf(0)}));
  DiskStore store = open(10 * kBlock);
  for (int i = 0; i < 9; ++i) put(store, i);
  store.flush();
  EXPECT_TRUE(hits(store, 1));
  store.touch(keyOf(2));
  put(store, 9);
  store.flush();
  EXPECT_FALSE(store.contains(keyOf(3)));
  for (const int kept : {0, 1, 2, 8, 9}) EXPECT_TRUE(store.contains(keyOf(kept))) << kept;
  EXPECT_LE(listDiskStore(folder_).bytes, 10 * kBlock);

  store.unpin(keyOf(100));
  for (int i = 10; i < 13; ++i) put(store, i);
  store.flush();
  EXPECT_FALSE(store.contains(keyOf(0)));
}

TEST_F(DiskStoreTest, ShrinksToALowerLimitAndSkipsWhatCannotFit) {
  for (int i = 0; i < 10; ++i) {
    DiskStore store = open();
    put(store, i);
  }
  DiskStore store = open(4 * kBlock);
  put(store, 20, 5 * kBlock);
  store.flush();
  EXPECT_LE(listDiskStore(folder_).bytes, 4 * kBlock);
  EXPECT_TRUE(hits(store, 9));
  EXPECT_FALSE(store.contains(keyOf(20)));
}

TEST_F(DiskStoreTest, ListsAndClearsOnlyItsOwnFiles) {
  EXPECT_EQ(clearDiskStore(folder_).entries, 0U);
  EXPECT_FALSE(fs::exists(folder_));
  DiskStore store = open();
  for (int i = 0; i < 3; ++i) put(store, i);
  store.pin(keyOf(100), "You are terse.", std::vector{keyOf(0), keyOf(1), keyOf(50)});
  store.flush();
  const std::vector others = {dir_.write(folder_ / "notes.txt", "mine"), dir_.write(files_ / "my.state", "mine")};

  const DiskUsage usage = clearDiskStore(folder_);
  EXPECT_EQ(usage.entries, 3U);
  EXPECT_EQ(usage.bytes, 4 * kBlock);
  ASSERT_EQ(usage.pins.size(), 1U);
  EXPECT_EQ(usage.pins[0].label, "You are terse.");
  EXPECT_EQ(usage.pins[0].entries, 2U);
  EXPECT_EQ(listDiskStore(folder_).bytes, 0U);
  for (const fs::path& other : others) EXPECT_TRUE(fs::exists(other));
  EXPECT_FALSE(store.contains(keyOf(0)));
}

TEST_F(DiskStoreTest, AStalledDiskSkipsWritesInsteadOfBlocking) {
  DiskStore store = open(64 << 20, 4 * kBlock);
  store.flush();
  Descriptor otherProcess(::open(files_.c_str(), O_RDONLY));
  ASSERT_EQ(flock(otherProcess.get(), LOCK_EX), 0);
  for (int i = 0; i < 6; ++i) EXPECT_EQ(put(store, i, kBlock, kSkip), i < 4) << i;
  EXPECT_TRUE(hits(store, 3, kBlock));
  otherProcess.reset(-1);
  store.flush();
  EXPECT_EQ(listDiskStore(folder_).entries, 4U);
}

TEST_F(DiskStoreTest, AFullDiskCostsMisses) {
  const pid_t child = inChild([&] {
    const rlimit limit{kBlock, kBlock};
    setrlimit(RLIMIT_FSIZE, &limit);
    close(STDERR_FILENO);  // a log file may be past the limit too
    ::open("/dev/null", O_WRONLY);
    DiskStore store = open();
    put(store, 1, 2 * kBlock);
    put(store, 2);
    store.flush();
    return !store.pin(keyOf(3), std::string(kBlock, 'x'), {}) && !hits(store, 1, 2 * kBlock) && hits(store, 2);
  });
  EXPECT_EQ(statusOf(child), 0);
  EXPECT_EQ(bytesIn(".part"), 0U);
}

TEST_F(DiskStoreTest, ProcessesShareTheFolderAndItsLimit) {
  constexpr uint64_t kLimit = 40 * kBlock;
  const auto work = [&](int seed) {
    std::mt19937 random(seed);
    DiskStore store = open(kLimit, 2 * kBlock);
    store.pin(keyOf(1000 + seed), "", std::vector{keyOf(1000 + seed)});
    put(store, 1000 + seed);
    for (int i = 0; i < 500; ++i) {
      const int number = static_cast<int>(random() % 100);
      if (!hits(store, number)) put(store, number);
    }
    return true;
  };
  const std::array children = {inChild([&] { return work(1); }), inChild([&] { return work(2); })};
  for (const pid_t child : children) EXPECT_EQ(statusOf(child), 0);
  EXPECT_LE(listDiskStore(folder_).bytes, kLimit);
  EXPECT_GE(listDiskStore(folder_).bytes, kLimit / 2);
  DiskStore store = open();
  EXPECT_TRUE(hits(store, 1001));
  EXPECT_TRUE(hits(store, 1002));
}

TEST_F(DiskStoreTest, TwoHundredKillsLeaveNoBadEntryAndNoLitter) {
  constexpr size_t kSize = 100'000;
  constexpr uint64_t kLimit = 8 * kSize;
  constexpr int kKeys = 24;
  std::mt19937 random(1);
  int intact = 0;
  int tornWrites = 0;
  for (int round = 0; round < 200; ++round) {
    std::array<int, 2> started{};
    ASSERT_EQ(pipe(started.data()), 0);
    const pid_t child = inChild([&] {
      DiskStore store = open(kLimit, 2 * kSize);
      // The third write has to wait for the first.
      for (int i = 0; put(store, (round + i) % kKeys, kSize); ++i) {
        if (i == 2) close(started[1]);
      }
      return false;
    });
    close(started[1]);
    char nothing = 0;
    EXPECT_EQ(read(started[0], &nothing, 1), 0);
    close(started[0]);
    usleep(random() % 1000);
    kill(child, SIGKILL);
    ASSERT_TRUE(WIFSIGNALED(statusOf(child)));

    ASSERT_LE(bytesIn(".state") + bytesIn(".part"), kLimit);
    tornWrites += bytesIn(".part") > 0 ? 1 : 0;
    DiskStore store = open(kLimit);
    store.flush();
    ASSERT_EQ(bytesIn(".part"), 0U);
    for (int number = 0; number < kKeys; ++number) {
      if (!store.contains(keyOf(number))) continue;
      ASSERT_TRUE(hits(store, number, kSize));
      ++intact;
    }
  }
  EXPECT_GE(intact, 200);
  RecordProperty("tornWrites", tornWrites);
}

}  // namespace
}  // namespace reprise
