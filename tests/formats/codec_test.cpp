#include "formats/codec.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/half.h"
#include "formats/gguf.h"
#include "formats/matrix.h"
#include "formats/model_bytes.h"
#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::Each;
using testing::failsWith;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor fixture(const std::string& name) { return readGguf(testing::kCodecFixture).tensors.at(name); }
std::vector<float> fixtureValues(const std::string& name) { return Matrix(fixture(name)).readAll(); }
std::string nameOf(DType type) { return std::string(infoOf(type).name); }
std::string testName(const ::testing::TestParamInfo<DType>& info) { return nameOf(info.param); }

std::vector<DType> typesFrom(DType first) {
  std::vector<DType> types;
  for (auto i = static_cast<size_t>(first); i < kDTypes.size(); ++i) {
    if (kDTypes[i].inGguf()) types.push_back(static_cast<DType>(i));
  }
  return types;
}

std::vector<std::byte> encoded(DType type, const std::vector<float>& values) {
  std::vector<std::byte> stored(storedBytes(type, std::ssize(values)), std::byte{0xFF});
  encodeRow(type, values, stored.data());
  return stored;
}

std::vector<float> roundTrip(DType type, std::vector<float> values) {
  decodeRow(type, encoded(type, values).data(), values);
  return values;
}

double squaredError(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b[i], 2);
  return sum;
}

class Decoding : public ::testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Codec, Decoding, ::testing::ValuesIn(typesFrom(DType::kF16)), testName);

TEST_P(Decoding, EqualsTheGgufPackageAtAnOddAddress) {
  const Tensor stored = fixture(nameOf(GetParam()));
  ASSERT_EQ(stored.type, GetParam());
  std::vector<std::byte> shifted(stored.bytes.size() + 1);
  std::ranges::copy(stored.bytes, shifted.begin() + 1);
  const std::vector<float> expected = fixtureValues(stored.name + ".values");
  std::vector<float> values(expected.size());
  decodeRow(GetParam(), &shifted[1], values);
  EXPECT_EQ(values, expected);
}

class Unpacking : public ::testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Codec, Unpacking, ::testing::ValuesIn(typesFrom(DType::kQ80)), testName);

TEST_P(Unpacking, GivesTheTermsOfTheDocumentedFormula) {
  const DTypeInfo& info = infoOf(GetParam());
  const Tensor stored = fixture(nameOf(GetParam()));
  const std::vector<float> expected = fixtureValues(stored.name + ".values");
  for (size_t at = 0; at < expected.size(); at += info.blockSize) {
    IntegerBlock block{};
    unpackBlock(GetParam(), &stored.bytes[storedBytes(GetParam(), at)], block);
    const float scale = info.scaleType == DType::kBf16 ? bfloatToFloat(block.scale) : halfToFloat(block.scale);
    for (int i = 0; i < info.blockSize; ++i) {
      ASSERT_LT(block.code[i], 1 << info.codeBits);
      const int level = info.table != nullptr ? (*info.table)[block.code[i]] : block.code[i] - info.offset;
      const int group = i / info.groupSize;
      ASSERT_EQ(scale * block.groupScale[group] * level - halfToFloat(block.minScale) * block.groupMin[group],
                expected[at + i]);
    }
  }
}

TEST(Encoding, RoundsFloatsAsTheGgufPackageDoes) {
  for (const DType type : {DType::kF16, DType::kBf16}) {
    EXPECT_TRUE(std::ranges::equal(encoded(type, fixtureValues("weights")), fixture("weights." + nameOf(type)).bytes));
  }
  EXPECT_TRUE(std::ranges::equal(encoded(DType::kF32, fixtureValues("weights")), fixture("weights").bytes));
}

TEST(Encoding, LosesNoMoreThanTheGgufPackage) {
  const std::vector<float> weights = fixtureValues("weights");
  for (const DType type : {DType::kQ80, DType::kQ40}) {
    EXPECT_LE(squaredError(roundTrip(type, weights), weights),
              squaredError(fixtureValues("weights." + nameOf(type)), weights));
  }
}

// The package cannot write Q6_K, so the bar is six-bit rounding with an exact scale for every group.
TEST(Encoding, LosesLessInQ6KThanPlainRounding) {
  const std::vector<float> weights = fixtureValues("weights");
  std::vector<float> rounded = weights;
  for (size_t at = 0; at < rounded.size(); at += 16) {
    const std::span<float> group = std::span(rounded).subspan(at, 16);
    const float step = std::ranges::max(group, {}, [](float x) { return std::abs(x); }) / -32;
    for (float& x : group) x = step * std::min(std::round(x / step), 31.0F);
  }
  EXPECT_LT(squaredError(roundTrip(DType::kQ6K, weights), weights), squaredError(rounded, weights));
}

TEST(Encoding, NeverWritesMinus128InQ80) {
  // A subnormal scale rounds far down, which pushes codes to their limits.
  for (float peak = 1e-6F; peak < 1e-4F; peak *= 1.1F) {
    std::vector<float> values(32, peak);
    values[1] = -peak;
    const std::vector<std::byte> stored = encoded(DType::kQ80, values);
    EXPECT_EQ(std::count(stored.begin() + 2, stored.end(), std::byte{0x80}), 0) << peak;
  }
}

TEST(Encoding, NamesATypeThatItCannotWrite) {
  EXPECT_THAT([] { encoded(DType::kQ4K, std::vector<float>(256)); },
              failsWith(ErrorKind::kUnsupported, "Q4_K", "Q8_0"));
}

class Quantizing : public ::testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Codec, Quantizing, ::testing::Values(DType::kQ80, DType::kQ40, DType::kQ6K), testName);

TEST_P(Quantizing, TurnsZeroTinyAndNanIntoZero) {
  for (const float value : {0.0F, -0.0F, 1e-45F, -1e-38F, 1e-20F, 2e-12F, std::nanf("")}) {
    EXPECT_THAT(roundTrip(GetParam(), std::vector(256, value)), Each(0.0F)) << value;
  }
}

TEST_P(Quantizing, SaturatesHugeValuesWithTheirSign) {
  for (const float value : {1e9F, -1e20F, 3e38F, kInfinity, -kInfinity}) {
    std::vector<float> values(256);
    values[5] = value;
    std::vector<float> result = roundTrip(GetParam(), values);
    EXPECT_TRUE(std::isfinite(result[5])) << value;
    EXPECT_GT(value > 0 ? result[5] : -result[5], kHalfMax) << value;
    result[5] = 0;
    EXPECT_THAT(result, Each(0.0F)) << value;
  }
}

TEST_P(Quantizing, KeepsTheNeighboursOfANan) {
  std::vector<float> values(256, 0.5F);
  values[3] = std::nanf("");
  const std::vector<float> result = roundTrip(GetParam(), values);
  for (size_t i = 0; i < result.size(); ++i) EXPECT_NEAR(result[i], i == 3 ? 0 : 0.5, 0.005);
}

}  // namespace
}  // namespace reprise
