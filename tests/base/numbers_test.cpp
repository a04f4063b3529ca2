#include "base/numbers.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/half.h"
#include "base/hash.h"
#include "support/expect_error.h"

namespace reprise {
namespace {

using testing::failsWith;

// A 16-bit float format, defined by IEEE 754's arithmetic rather than by bit tricks.
struct ShortFloat {
  int fractionBits;
  int bias;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);

  int infinity() const { return (2 * bias + 1) << fractionBits; }

  // At infinity(), this is the power of two that rounding treats as the next value.
  double magnitude(int bits) const {
    const int exponent = bits >> fractionBits;
    const double fraction = std::ldexp(bits % (1 << fractionBits), -fractionBits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }
};

constexpr int kSign = 0x8000;

class ShortFloats : public ::testing::TestWithParam<ShortFloat> {};
INSTANTIATE_TEST_SUITE_P(Half, ShortFloats, ::testing::Values(ShortFloat{10, 15, halfToFloat, floatToHalf}));
INSTANTIATE_TEST_SUITE_P(Bfloat, ShortFloats, ::testing::Values(ShortFloat{7, 127, bfloatToFloat, floatToBfloat}));

TEST_P(ShortFloats, WidenEveryValueExactly) {
  const ShortFloat& format = GetParam();
  for (int bits = 0; bits <= UINT16_MAX; ++bits) {
    const int rest = bits % kSign;
    const float value = format.widen(bits);
    ASSERT_EQ(std::signbit(value), bits >= kSign) << bits;
    ASSERT_EQ(std::isnan(value), rest > format.infinity()) << bits;
    if (rest > format.infinity()) continue;
    ASSERT_EQ(std::abs(value), rest == format.infinity() ? HUGE_VAL : format.magnitude(rest)) << bits;
  }
}

TEST_P(ShortFloats, RoundToNearestEvenAroundEveryMidpoint) {
  const ShortFloat& format = GetParam();
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto midpoint = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
    const std::pair<float, int> cases[] = {{static_cast<float>(format.magnitude(bits)), bits},
                                           {std::nextafter(midpoint, 0.0F), bits},
                                           {midpoint, bits + bits % 2},
                                           {std::nextafter(midpoint, HUGE_VALF), bits + 1}};
    for (const auto& [value, expected] : cases) {
      ASSERT_EQ(format.narrow(value), expected) << value;
      ASSERT_EQ(format.narrow(-value), expected + kSign) << -value;
    }
  }
}

TEST_P(ShortFloats, KeepInfinityAndNan) {
  const ShortFloat& format = GetParam();
  EXPECT_EQ(format.narrow(3.4e38F), format.infinity());
  EXPECT_EQ(format.narrow(-HUGE_VALF), format.infinity() + kSign);
  for (const uint32_t nan : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU}) {
    EXPECT_GT(format.narrow(std::bit_cast<float>(nan)) % kSign, format.infinity());
  }
}

TEST(Numbers, RoundsUp) {
  EXPECT_EQ(ceilDiv(0, 4), 0);
  EXPECT_EQ(ceilDiv(9, 4), 3);
  EXPECT_EQ(roundUp(8, 4), 8);
  EXPECT_EQ(roundUp(9, 4), 12);
}

TEST(Numbers, GroupsThousands) {
  EXPECT_EQ(withCommas(999), "999");
  EXPECT_EQ(withCommas(9120), "9,120");
  EXPECT_EQ(withCommas(-100'000), "-100,000");
  EXPECT_EQ(withCommas(INT64_MIN), "-9,223,372,036,854,775,808");
}

TEST(Numbers, FormatsSizes) {
  EXPECT_EQ(formatBytes(1023), "1023 bytes");
  EXPECT_EQ(formatBytes(1024), "1.0 KiB");
  EXPECT_EQ(formatBytes(3ULL << 29), "1.5 GiB");
  EXPECT_EQ(formatBytes(1ULL << 50), "1024.0 TiB");
}

TEST(Numbers, ParsesSizes) {
  EXPECT_EQ(parseBytes("4096"), 4096);
  EXPECT_EQ(parseBytes("512M"), 512 << 20);
  EXPECT_EQ(parseBytes("1.5GiB"), 3ULL << 29);
  EXPECT_EQ(parseBytes("2 tb"), 2ULL << 40);
  for (const char* text : {"", "G", "0", "-1G", "1X", "1GG", "1,5G", "nan", "inf", "99999999999T"}) {
    EXPECT_THAT([&] { parseBytes(text); }, failsWith(ErrorKind::kInvalidInput, text, "512M"));
  }
}

// The examples of FIPS 180.
TEST(Hasher, GivesThePublishedDigests) {
  EXPECT_EQ(Hasher().finishHex(), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(Hasher().add("a").add("bc").finishHex(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(Hasher(Hasher::Algorithm::kSha1).add("abc").finishHex(), "a9993e364706816aba3e25717850c26c9cd0d89d");
}

}  // namespace
}  // namespace reprise
