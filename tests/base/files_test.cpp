#include "base/files.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "base/buffer.h"
#include "base/mapped_file.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using testing::failsWith;

class Files : public ::testing::Test {
 protected:
  testing::TempDir folder_;
  fs::path path_ = folder_.path() / "file";
};

TEST_F(Files, ReadsUpToTheLimit) {
  const std::string content(200'000, 'x');
  folder_.write("file", content);
  EXPECT_EQ(readFile(path_, content.size()), content);
  EXPECT_THAT([&] { readFile(path_, content.size() - 1); }, failsWith(ErrorKind::kCapacity, path_.string(), "limit"));
}

TEST_F(Files, ReadsAPipeButDoesNotMapOne) {
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  EXPECT_THAT([&] { MappedFile{path_}; }, failsWith(ErrorKind::kInvalidInput, "not a regular file"));
  {
    const std::jthread writer([&] { folder_.write("file", "piped"); });
    EXPECT_EQ(readFile(path_, 5), "piped");
  }
  const std::jthread writer([&] { folder_.write("file", "piped"); });
  EXPECT_THAT([&] { readFile(path_, 4); }, failsWith(ErrorKind::kCapacity, "4 bytes"));
}

TEST_F(Files, NamesThePathAndTheFix) {
  const auto missing = failsWith(ErrorKind::kNotFound, path_.string(), "Check the path");
  EXPECT_THAT([&] { readFile(path_, 1); }, missing);
  EXPECT_THAT([&] { MappedFile{path_}; }, missing);
  EXPECT_THAT([&] { AtomicFile{path_ / "inside"}; }, missing);
  EXPECT_THAT([&] { readFile(folder_.path(), 1); }, failsWith(ErrorKind::kIo, "directory"));
  EXPECT_THAT([&] { failOnFile("write", path_, ENOSPC); }, failsWith(ErrorKind::kIo, "disk space"));
}

TEST_F(Files, ReplacesAFileOnlyOnCommit) {
  folder_.write("file", "old");
  AtomicFile(path_).write("abandoned");
  AtomicFile file(path_);
  file.write("ne");
  file.write("w");
  EXPECT_EQ(readFile(path_, 9), "old");
  file.commit();
  EXPECT_EQ(readFile(path_, 9), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(Files, KeepsAMappingWhileItsFileIsReplaced) {
  const MappedFile before(folder_.write("file", "old"));
  EXPECT_EQ(MappedFile(path_).identity(), before.identity());
  fs::rename(folder_.write("next", "new"), path_);
  EXPECT_NE(MappedFile(path_).identity(), before.identity());
  before.release();
  EXPECT_EQ(before.text(), "old");
}

TEST_F(Files, MapsAnEmptyFile) { EXPECT_EQ(MappedFile(folder_.write("file", "")).text(), ""); }

TEST(Buffer, IsZeroedAlignedAndMovable) {
  Buffer first(10'001, Buffer::Pages::kHuge);
  const Buffer second = std::move(first);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(second.data()) % Buffer::kHugePageBytes, 0);
  EXPECT_EQ(std::count(second.data(), second.data() + second.size(), std::byte{0}), 10'001);
}

}  // namespace
}  // namespace reprise
