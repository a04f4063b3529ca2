#include "formats/checkpoint.h"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "formats/matrix.h"
#include "formats/model_bytes.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using namespace reprise::testing;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kFirstShard = "model-00001-of-00002.safetensors";
constexpr const char* kSecondShard = "model-00002-of-00002.safetensors";

// The header's length leaves the data unaligned, as old files do.
std::string mixedSafetensors() {
  return sized(R"({"__metadata__": {"format": "pt"},
      "single": {"dtype": "F32", "shape": [], "data_offsets": [1, 5]},
      "half": {"dtype": "F16", "shape": [2, 1], "data_offsets": [5, 9]},
      "brain": {"dtype": "BF16", "shape": [1], "data_offsets": [9, 11]},
      "mask": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]},
      "steps": {"dtype": "I64", "shape": [1], "data_offsets": [11, 19]},
      "nothing": {"dtype": "F32", "shape": [0, 4], "data_offsets": [19, 19]},
      "bytes": {"dtype": "U8", "shape": [1], "data_offsets": [19, 20]}}  )") +
         "\1" + bytesOf(1.5F) + bytesOf<uint32_t>(0xC000'3C00) + bytesOf<uint16_t>(0x4040) + bytesOf<int64_t>(9) + "x";
}

std::string mixedGguf() {
  return GgufBytes{.data = std::string(32 + 68, '\1')}
      .key("general.alignment", 4, bytesOf(32))
      .key("tokens", 9, bytesOf(8) + bytesOf<uint64_t>(2) + sized("a") + sized("bc"))
      .key("scores", 9, bytesOf(6) + bytesOf<uint64_t>(1) + bytesOf(1.0F))
      .tensor("norm", {3}, 0, 0)
      .tensor("matrix", {32, 2}, 8, 32)
      .str();
}

std::vector<float> valuesOf(const Checkpoint& checkpoint, const char* name) {
  return Matrix(checkpoint.tensor(name)).readAll();
}

class CheckpointTest : public ::testing::Test {
 protected:
  CheckpointTest() { folder_.write("config.json", "{}"); }

  Checkpoint open() const { return openCheckpoint(folder_.path()); }

  template <class... Words>
  void expectRefused(ErrorKind kind, Words... words) const {
    EXPECT_THAT([&] { open(); }, failsWith(kind, words...));
  }

  void writeShards() const {
    folder_.write(kFirstShard, safetensorsWith("a", 1));
    folder_.write(kSecondShard, safetensorsWith("b", 2));
    folder_.write(kIndex, Json{{"weight_map", {{"a", kFirstShard}, {"b", kSecondShard}}}}.dump());
  }

  TempDir folder_;
};

TEST_F(CheckpointTest, ReadsFloatTensorsAmongUnusedOnes) {
  folder_.write(kWeights, mixedSafetensors());
  const Checkpoint checkpoint = open();
  EXPECT_THAT(valuesOf(checkpoint, "single"), ElementsAre(1.5));
  EXPECT_THAT(valuesOf(checkpoint, "half"), ElementsAre(1, -2));
  EXPECT_THAT(valuesOf(checkpoint, "brain"), ElementsAre(3));
  EXPECT_THAT(checkpoint.tensor("half").shape, ElementsAre(2, 1));
  EXPECT_THAT([&] { checkpoint.tensor("steps"); }, failsWith(ErrorKind::kUnsupported, "steps", "I64", "BF16"));
  EXPECT_THAT([&] { checkpoint.tensor("absent"); }, failsWith(ErrorKind::kInvalidInput, "no tensor absent"));
}

TEST_F(CheckpointTest, ReadsListsOfIntegersWhoseBytesFit) {
  folder_.write(kWeights, sized(R"({"wide": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]},
      "narrow": {"dtype": "I32", "shape": [2], "data_offsets": [8, 16]},
      "short": {"dtype": "I64", "shape": [2], "data_offsets": [16, 24]}})") +
                              bytesOf(int64_t{1} << 40) + bytesOf(7) + bytesOf(-3) + bytesOf<int64_t>(0));
  const IntegerLists lists = open().integerLists;
  EXPECT_EQ(lists.at("wide")[0], int64_t{1} << 40);
  EXPECT_EQ(lists.at("narrow").size(), 2);
  EXPECT_EQ(lists.at("narrow")[1], -3);
  EXPECT_FALSE(lists.contains("short"));
}

TEST_F(CheckpointTest, ReadsBothConfigFiles) {
  folder_.write(kWeights, safetensorsWith("a", 1));
  EXPECT_EQ(open().generationConfig, nullptr);
  folder_.write("config.json", R"({"limit": [0.0, Infinity], "quantization_config": null})");
  folder_.write("generation_config.json", R"({"eos_token_id": 2})");
  EXPECT_EQ(open().config->at("limit").at(1).get<double>(), HUGE_VAL);
  EXPECT_EQ(open().generationConfig->at("eos_token_id").get<int>(), 2);
}

TEST_F(CheckpointTest, ReadsShardsFromTheFolderTheIndexOrOneShard) {
  writeShards();
  for (const char* name : {"", kIndex, kSecondShard}) {
    const Checkpoint checkpoint = openCheckpoint(folder_.path() / name);
    EXPECT_THAT(valuesOf(checkpoint, "a"), ElementsAre(1));
    EXPECT_THAT(valuesOf(checkpoint, "b"), ElementsAre(2));
    EXPECT_EQ(checkpoint.folder, folder_.path());
  }
}

TEST_F(CheckpointTest, LetsTheIndexChooseBetweenShardsWithTheSameTensor) {
  folder_.write("x.safetensors", safetensorsWith("a", 1));
  folder_.write("y.safetensors", safetensorsWith("a", 2));
  folder_.write(kIndex, R"({"weight_map": {"stale": "x.safetensors", "a": "y.safetensors"}})");
  EXPECT_THAT(valuesOf(open(), "a"), ElementsAre(2));
}

TEST_F(CheckpointTest, ReadsAHubSnapshotOfSymbolicLinks) {
  writeShards();
  const TempDir snapshot;
  for (const auto& blob : fs::directory_iterator(folder_.path())) {
    fs::create_symlink(fs::relative(blob, snapshot.path()), snapshot.path() / blob.path().filename());
  }
  EXPECT_THAT(valuesOf(openCheckpoint(snapshot.path()), "b"), ElementsAre(2));
  EXPECT_EQ(openCheckpoint(snapshot.path() / kFirstShard).folder, snapshot.path());
}

TEST_F(CheckpointTest, OpensTheSafetensorsFileThatItIsGiven) {
  folder_.write(kWeights, safetensorsWith("a", 1));
  EXPECT_THAT(valuesOf(openCheckpoint(folder_.write("tuned.safetensors", safetensorsWith("a", 2))), "a"),
              ElementsAre(2));
}

TEST_F(CheckpointTest, FindsTheProjectorOfAGguf) {
  const Checkpoint model = openCheckpoint(folder_.write("m-Q4_0.gguf", mixedGguf()));
  EXPECT_EQ(findProjector(model), "");
  const fs::path projector = folder_.write("mmproj-F16.gguf", mixedGguf());
  EXPECT_EQ(findProjector(model), projector);
  EXPECT_EQ(findProjector(openCheckpoint(folder_.write("Q8_0/m-Q8_0.gguf", mixedGguf()))), projector);
  EXPECT_EQ(findProjector(openCheckpoint(folder_.write("others/n.gguf", mixedGguf()))), "");
  EXPECT_EQ(openEncoderFiles(folder_.path()).path, projector);

  folder_.write("other-Q4_0.gguf", mixedGguf());
  EXPECT_EQ(findProjector(model), "") << "it could be either model's";
}

TEST_F(CheckpointTest, FindsTheOneGgufModelInAFolder) {
  for (const char* other : {"mmproj-F16.gguf", "MMPROJ-Q8_0.gguf", "._m.gguf", "README.md"})
    folder_.write(other, "other");
  const fs::path first = folder_.write("m-00001-of-00002.gguf", ggufPart(1, 2).str());
  folder_.write("m-00002-of-00002.gguf", ggufPart(2, 2).str());
  const Checkpoint checkpoint = open();
  EXPECT_EQ(checkpoint.path, first);
  EXPECT_TRUE(checkpoint.gguf.has_value());
  EXPECT_EQ(checkpoint.config, nullptr);
  EXPECT_THAT(valuesOf(checkpoint, "t2"), ElementsAre(2));

  folder_.write("other.gguf", mixedGguf());
  expectRefused(ErrorKind::kInvalidInput, "m-00001-of-00002.gguf, other.gguf", "Give the path");
}

TEST_F(CheckpointTest, KnowsAGgufByItsContent) {
  for (const char* name : {"sha256-0123", "model.bin"})
    EXPECT_TRUE(openCheckpoint(folder_.write(name, mixedGguf())).gguf.has_value());
  EXPECT_THAT([&] { openCheckpoint(folder_.path() / "config.json"); },
              failsWith(ErrorKind::kInvalidInput, "not a GGUF", "folder"));
}

TEST_F(CheckpointTest, NamesWhatIsMissing) {
  EXPECT_THAT([&] { openCheckpoint(folder_.path() / "nowhere"); }, failsWith(ErrorKind::kNotFound, "nowhere"));
  expectRefused(ErrorKind::kNotFound, "no weights");
  writeShards();
  for (const char* name : {kSecondShard, "config.json", kIndex}) {
    fs::remove(folder_.path() / name);
    expectRefused(ErrorKind::kNotFound, name, "missing");
  }
}

TEST_F(CheckpointTest, RefusesAnIndexThatLeavesItsFolder) {
  const TempDir elsewhere;
  const fs::path outside = elsewhere.write(kWeights, safetensorsWith("a", 1));
  for (const fs::path& name : {outside, fs::relative(outside, folder_.path()), fs::path()}) {
    folder_.write(kIndex, Json{{"weight_map", {{"a", name.string()}}}}.dump());
    expectRefused(ErrorKind::kInvalidInput, kIndex, "outside its folder");
  }
}

TEST_F(CheckpointTest, RefusesAMalformedIndex) {
  for (const char* index : {"[]", "{}", R"({"weight_map": []})", R"({"weight_map": {"a": 1}})", R"({"weight_map": )"}) {
    folder_.write(kIndex, index);
    expectRefused(ErrorKind::kInvalidInput, kIndex);
  }
}

TEST_F(CheckpointTest, RefusesPickleWeightsUnlessThereAreOthers) {
  const fs::path pickle = folder_.write("pytorch_model.bin", "PK\3\4...");
  expectRefused(ErrorKind::kUnsupported, "pytorch_model.bin", "pickle", "safetensors", "GGUF");
  EXPECT_THAT([&] { openCheckpoint(pickle); }, failsWith(ErrorKind::kUnsupported, "pickle"));
  folder_.write(kWeights, safetensorsWith("a", 1));
  EXPECT_THAT(valuesOf(open(), "a"), ElementsAre(1));
}

TEST_F(CheckpointTest, RefusesAnUnknownQuantisationByName) {
  folder_.write(kWeights, safetensorsWith("a", 1));
  folder_.write("config.json", R"({"quantization_config": {"quant_method": "hqq"}})");
  expectRefused(ErrorKind::kUnsupported, "quantization_config", "hqq", "GGUF");
  folder_.write("config.json", R"({"text_config": {"quantization_config": {"bits": 4}}})");
  expectRefused(ErrorKind::kUnsupported, "quantization_config");
}

TEST_F(CheckpointTest, RecognisesWhatAFailedDownloadLeaves) {
  const std::pair<std::string, const char*> leftovers[] = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, 'a') + "\nsize 269060552\n",
       "git lfs pull"},
      {"\n<!DOCTYPE html>\n<html><body>404</body></html>", "HTML page"},
      {"<html>502</html>", "HTML page"},
      {"", "empty"}};
  for (const char* name : {"m.gguf", kWeights, "config.json"}) {
    for (const auto& [content, cause] : leftovers) {
      folder_.write(name, content);
      expectRefused(ErrorKind::kInvalidInput, name, cause);
    }
  }
}

TEST_F(CheckpointTest, RefusesSafetensorsEntriesThatDoNotFit) {
  const std::pair<std::string, const char*> entries[] = {
      {R"({"dtype": "F32", "shape": [3], "data_offsets": [0, 8]})", "[3] of F32"},
      {R"({"dtype": "F32", "shape": [4611686018427387905, 4], "data_offsets": [0, 16]})", "does not fit"},
      {R"({"dtype": "F32", "shape": [-1, -1], "data_offsets": [0, 4]})", "shape"},
      {R"({"dtype": "F32", "shape": [1.5], "data_offsets": [0, 4]})", "shape"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [8, 4]})", "offsets"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [4]})", "offsets"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [18446744073709551611, 18446744073709551615]})", "offsets"},
      {R"({"dtype": "F32", "shape": [1], "data_offsets": [16, 20]})", "truncated"},
      {R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "v": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]})",
       "overlap"},
      {"7", "dtype"}};
  for (const auto& [entry, cause] : entries) {
    folder_.write(kWeights, sized("{\"w\": " + entry + "}") + std::string(16, '\0'));
    expectRefused(ErrorKind::kInvalidInput, kWeights, " w", cause);
  }
  for (const std::string& content : {bytesOf(UINT64_MAX) + "{}", std::string(4096, '\0')}) {
    folder_.write(kWeights, content);
    expectRefused(ErrorKind::kInvalidInput, kWeights, "not a safetensors file");
  }
}

TEST_F(CheckpointTest, CallsAFileCutAtAnyByteTruncated) {
  for (const auto& [name, whole] : {std::pair{"m.gguf", mixedGguf()}, {kWeights, mixedSafetensors()}}) {
    const fs::path path = folder_.write(name, whole);
    ASSERT_FALSE(open().tensors.empty());
    for (size_t size = whole.size() - 1; size >= 4; --size) {
      fs::resize_file(path, size);
      expectRefused(ErrorKind::kInvalidInput, name, "truncated");
    }
  }
}

void readEverything(const Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const Matrix matrix(tensor);
    ASSERT_EQ(storedBytes(tensor.type, std::ssize(matrix.readAll())), tensor.bytes.size());
    ASSERT_LE(std::to_address(tensor.bytes.end()), std::to_address(tensor.file->bytes().end()));
  }
  if (!checkpoint.gguf) return;
  checkpoint.gguf->getStrings("tokens");
  checkpoint.gguf->getFloats("scores");
}

TEST_F(CheckpointTest, LoadsOrNamesEveryMutatedFile) {
  std::mt19937 random(1);
  constexpr std::string_view kLikelyBytes(
      "\0\1\x08\x09\x7F\x80\xFF"
      "019-.,\"[]{}",
      18);
  for (const auto& [name, whole] : {std::pair{"m.gguf", mixedGguf()}, {kWeights, mixedSafetensors()}}) {
    int loaded = 0;
    for (int trial = 0; trial < 1500; ++trial) {
      std::string mutated = whole;
      for (int edit = 0; edit <= trial % 3; ++edit) {
        const char byte = trial % 2 == 0 ? kLikelyBytes[random() % kLikelyBytes.size()] : static_cast<char>(random());
        mutated[random() % mutated.size()] = byte;
      }
      const fs::path path = folder_.write(name, mutated);
      try {
        readEverything(openCheckpoint(path));
        ++loaded;
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), ::testing::HasSubstr(name));
        ASSERT_NE(error.kind(), ErrorKind::kInternal);
      }
      fs::remove(path);
    }
    EXPECT_GT(loaded, 0) << name;
  }
}

}  // namespace
}  // namespace reprise
