#include "formats/gguf.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "formats/gguf_writer.h"
#include "formats/matrix.h"
#include "formats/model_bytes.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using namespace reprise::testing;

class Gguf : public ::testing::Test {
 protected:
  GgufFile read(const GgufBytes& file) const { return readGguf(folder_.write("model.gguf", file.str())); }

  void expectRefused(const GgufBytes& file, const char* cause, ErrorKind kind = ErrorKind::kInvalidInput) const {
    EXPECT_THAT([&] { read(file); }, failsWith(kind, "model.gguf", cause));
  }

  static GgufBytes withData() { return {.data = std::string(256, '\0')}; }

  TempDir folder_;
  std::filesystem::path output_ = folder_.path() / "out.gguf";
};

TEST_F(Gguf, ReadsEveryValueTypeThatTheGgufPackageWrites) {
  const GgufMetadata metadata = readGguf(kCodecFixture).metadata;
  const std::pair<const char*, int64_t> integers[] = {
      {"u8", 200},        {"i8", -100},           {"u16", 60'000},
      {"i16", -30'000},   {"u32", 4'000'000'000}, {"i32", -2'000'000'000},
      {"u64", 1LL << 40}, {"i64", -(1LL << 40)}};
  for (const auto& [key, value] : integers) EXPECT_EQ(metadata.getInteger(key), value) << key;
  EXPECT_EQ(metadata.getFloat("f32"), 0.25);
  EXPECT_EQ(metadata.getFloat("f64"), 0.1);
  EXPECT_EQ(metadata.getFloat("i8"), -100);
  EXPECT_EQ(metadata.getBool("bool"), true);
  EXPECT_EQ(metadata.getString("string"), "naïve");
  EXPECT_THAT(metadata.getIntegers("integers").value(), ElementsAre(3, -1, 2));
  EXPECT_THAT(metadata.getIntegers("bools").value(), ElementsAre(1, 0));
  EXPECT_THAT(metadata.getFloats("floats").value(), ElementsAre(0.5, -2));
  EXPECT_THAT(metadata.getStrings("strings").value(), ElementsAre("a", "", "bc"));
  EXPECT_EQ(metadata.arraySize("nested"), 2);
  EXPECT_EQ(metadata.arraySize("string"), std::nullopt);
  EXPECT_EQ(metadata.getString("absent"), std::nullopt);
}

TEST_F(Gguf, NamesAKeyOfTheWrongType) {
  const GgufMetadata metadata = readGguf(kCodecFixture).metadata;
  EXPECT_THAT([&] { metadata.getInteger("f32"); },
              failsWith(ErrorKind::kInvalidInput, "f32", "blocks.gguf", "an integer"));
  EXPECT_THAT([&] { metadata.getStrings("floats"); }, failsWith(ErrorKind::kInvalidInput, "floats", "list of strings"));
  EXPECT_THAT([&] { metadata.getIntegers("nested"); }, failsWith(ErrorKind::kInvalidInput, "nested"));
  EXPECT_THAT([&] { metadata.getFloats("f32"); }, failsWith(ErrorKind::kInvalidInput, "a list"));
}

TEST_F(Gguf, GivesShapesOutermostFirstAndLeavesArraysInTheMapping) {
  const GgufFile file = readGguf(kCodecFixture);
  const Tensor& tensor = file.tensors.at("Q4_K");
  EXPECT_THAT(tensor.shape, ElementsAre(2, 512));
  EXPECT_EQ(file.metadata.getStrings("strings")->back().data(),
            tensor.file->text().data() + tensor.file->text().find("bc"));
}

TEST_F(Gguf, ReadsVersion2AndAFileWithNoTensors) {
  EXPECT_EQ(read(GgufBytes{.version = 2}.key("name", 8, sized("x"))).metadata.getString("name"), "x");
}

TEST_F(Gguf, RefusesOtherVersionsAndByteOrders) {
  expectRefused({.version = 1}, "version 1", ErrorKind::kUnsupported);
  expectRefused({.version = 4}, "only 2 and 3", ErrorKind::kUnsupported);
  expectRefused({.version = 3 << 24}, "big-endian", ErrorKind::kUnsupported);
}

TEST_F(Gguf, NamesAnUnsupportedTensorTypeAndListsWhatWorks) {
  EXPECT_THAT([&] { read(withData().tensor("blk.0.up", {256}, 16, 0)); },
              failsWith(ErrorKind::kUnsupported, "blk.0.up", "IQ2_XXS", "Q8_0, Q4_0", "MXFP4"));
  expectRefused(withData().tensor("a", {256}, 999, 0), "number 999", ErrorKind::kUnsupported);
  expectRefused(withData().tensor("a", {32}, DTypeInfo::kNoGgufId, 0), "IQ4_XS, MXFP4.", ErrorKind::kUnsupported);
}

TEST_F(Gguf, RefusesShapesAndOffsetsThatDoNotFit) {
  expectRefused(withData().tensor("a", {65}, 0, 0), "truncated");
  expectRefused(withData().tensor("a", {1}, 0, 256), "truncated");
  expectRefused(withData().tensor("a", {16}, 0, UINT64_MAX - 31), "truncated");
  expectRefused(withData().tensor("a", {1}, 0, 4), "misaligned");
  expectRefused(withData().tensor("a", {1ULL << 32, 1ULL << 32}, 0, 0), "shape");
  expectRefused(withData().tensor("a", {UINT64_MAX}, 0, 0), "shape");
  expectRefused(withData().tensor("a", {16, 2}, 8, 0), "Q8_0 cannot hold");
  expectRefused(withData().tensor("a", {1, 1, 1, 1, 1}, 0, 0), "5 dimensions");
  expectRefused(withData().tensor("a", {1}, 0, 0).tensor("a", {1}, 0, 32), "twice");
  expectRefused(withData().tensor("a", {9}, 0, 0).tensor("b\n", {1}, 0, 32), "a and b\\x0a overlap");
}

TEST_F(Gguf, RefusesDamagedMetadata) {
  expectRefused(GgufBytes().key("a", 13, ""), "unknown type 13");
  expectRefused(GgufBytes().key("a", 0, "x").key("a", 0, "y"), "twice");
  expectRefused(GgufBytes().key("a", 8, bytesOf(UINT64_MAX)), "truncated");
  expectRefused(GgufBytes().key("a", 9, bytesOf(8) + bytesOf(uint64_t{1} << 20)), "truncated");
  expectRefused(GgufBytes().key("a", 9, bytesOf(10) + bytesOf(uint64_t{1} << 61)), "the limit");
  for (const uint32_t alignment : {0, 48})
    expectRefused(GgufBytes().key("general.alignment", 4, bytesOf(alignment)), "alignment");
  std::string nested;
  for (int depth = 0; depth < 100'000; ++depth) nested += bytesOf(9) + bytesOf(uint64_t{1});
  expectRefused(GgufBytes().key("a", 9, nested), "nested");
}

TEST_F(Gguf, JoinsASplitModelFromAnyPart) {
  const auto first = folder_.write("m-00001-of-00002.gguf", ggufPart(1, 2).key("name", 8, sized("x")).str());
  const auto second = folder_.write("m-00002-of-00002.gguf", ggufPart(2, 2).str());
  for (const auto& path : {first, second}) {
    const GgufFile file = readGguf(path);
    EXPECT_EQ(file.metadata.getString("name"), "x");
    EXPECT_THAT(Matrix(file.tensors.at("t1")).readAll(), ElementsAre(1));
    EXPECT_THAT(Matrix(file.tensors.at("t2")).readAll(), ElementsAre(2));
  }
}

TEST_F(Gguf, NamesAMissingOrWrongPart) {
  const auto first = folder_.write("m-00001-of-00002.gguf", ggufPart(1, 2).str());
  const char* second = "m-00002-of-00002.gguf";
  const auto open = [&] { readGguf(first); };
  EXPECT_THAT(open, failsWith(ErrorKind::kNotFound, second, "all 2 parts"));
  folder_.write(second, ggufPart(1, 2).str());
  EXPECT_THAT(open, failsWith(ErrorKind::kInvalidInput, second, "not part 2 of 2"));
  GgufBytes part = ggufPart(2, 2);
  part.infos.clear();
  folder_.write(second, part.str());
  EXPECT_THAT(open, failsWith(ErrorKind::kInvalidInput, "counts 2 tensors"));
  folder_.write(second, part.tensor("t1", {1}, 0, 0).str());
  EXPECT_THAT(open, failsWith(ErrorKind::kInvalidInput, second, "t1"));
  expectRefused(ggufPart(1, 2), "one of 2 parts");
}

TEST_F(Gguf, WritesTheBytesThatTheFormatDescribes) {
  GgufMetadata metadata;
  metadata.setUint32("a", 6);
  metadata.setUint32("a", 7);
  metadata.setFloat("b", 0.5F);
  metadata.setBool("c", true);
  metadata.setString("d", "text");
  metadata.setInt32s("e", std::vector{-1});
  metadata.setFloats("f", std::vector{2.0F});
  metadata.setStrings("g", std::vector<std::string>{"x", "yz"});
  metadata.setUint32("split.count", 2);
  metadata.setBool("erased", true);
  metadata.erase("erased");
  GgufWriter writer(output_, metadata,
                    std::vector<GgufTensorInfo>{{"m", DType::kF16, {3, 2}}, {"q", DType::kQ80, {32}}});
  const std::string data = std::string(12, 'm') + std::string(34, 'q');
  writer.write(std::as_bytes(std::span(data)).first(5));
  writer.write(std::as_bytes(std::span(data)).subspan(5));
  EXPECT_FALSE(std::filesystem::exists(output_));

  const std::string expected =
      GgufBytes{.data = data.substr(0, 12) + std::string(20, '\0') + data.substr(12) + std::string(30, '\0')}
          .key("a", 4, bytesOf(7))
          .key("b", 6, bytesOf(0.5F))
          .key("c", 7, "\1")
          .key("d", 8, sized("text"))
          .key("e", 9, bytesOf(5) + bytesOf<uint64_t>(1) + bytesOf(-1))
          .key("f", 9, bytesOf(6) + bytesOf<uint64_t>(1) + bytesOf(2.0F))
          .key("g", 9, bytesOf(8) + bytesOf<uint64_t>(2) + sized("x") + sized("yz"))
          .tensor("m", {2, 3}, 1, 0)
          .tensor("q", {32}, 8, 32)
          .str();
  EXPECT_EQ(writer.commit(), expected.size());
  EXPECT_EQ(MappedFile(output_).text(), expected);
}

TEST_F(Gguf, CopiesAFileOfAnotherAlignment) {
  GgufFile source = readGguf(kCodecFixture);
  const std::vector<std::byte> big(3 << 20, std::byte{7});
  source.tensors["big"] = {"big", DType::kF32, {3 << 18}, big};
  std::vector<GgufTensorInfo> infos;
  for (const auto& [name, tensor] : source.tensors) infos.push_back({name, tensor.type, tensor.shape});
  GgufWriter writer(output_, source.metadata, infos);
  for (const auto& [name, tensor] : source.tensors) writer.write(tensor.bytes);
  writer.commit();

  const GgufFile copy = readGguf(output_);
  for (const auto& [name, tensor] : source.tensors)
    EXPECT_TRUE(std::ranges::equal(copy.tensors.at(name).bytes, tensor.bytes)) << name;
  source.metadata.erase("general.alignment");
  for (const auto& [key, value] : source.metadata.entries())
    EXPECT_EQ(copy.metadata.entries().at(key).encoded, value.encoded);
}

TEST_F(Gguf, LeavesNoFileAfterAWrongNumberOfBytes) {
  const std::vector<GgufTensorInfo> tensors = {{"a", DType::kF32, {2}}};
  EXPECT_THAT([&] { GgufWriter(output_, {}, tensors).commit(); }, failsWith(ErrorKind::kInternal, "unfinished"));
  EXPECT_THAT([&] { GgufWriter(output_, {}, tensors).write(std::vector<std::byte>(9)); },
              failsWith(ErrorKind::kInternal, "more bytes"));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

}  // namespace
}  // namespace reprise
