#include "formats/matrix.h"

#include <gmock/gmock.h>

#include <numeric>

#include "base/half.h"
#include "support/expect_error.h"

namespace reprise {
namespace {

using ::testing::ElementsAre;
using testing::failsWith;

// Element i of the stored tensor is i, so a view's values tell where it read.
class MatrixTest : public ::testing::Test {
 protected:
  Matrix counting(std::vector<int64_t> shape) {
    std::iota(values_.begin(), values_.end(), 0.0F);
    return Matrix(Tensor{"counting", DType::kF32, std::move(shape), std::as_bytes(std::span(values_))});
  }

  std::vector<float> values_ = std::vector<float>(64);
};

TEST_F(MatrixTest, FoldsOuterDimensionsIntoRows) {
  EXPECT_EQ(counting({2, 3, 5}).rows(), 6);
  EXPECT_EQ(counting({2, 3, 5}).cols(), 5);
  EXPECT_EQ(counting({5}).rows(), 1);
  EXPECT_THAT(counting({}).readAll(), ElementsAre(0));
}

TEST_F(MatrixTest, SlicesCompose) {
  EXPECT_THAT(counting({6, 2}).sliceRows(1, 4).sliceRows(2, 2).readAll(), ElementsAre(6, 7, 8, 9));
}

TEST_F(MatrixTest, TransposesBeforeOrAfterASlice) {
  const Matrix matrix = counting({2, 3});
  EXPECT_THAT(matrix.transposed().readAll(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(matrix.transposed().sliceRows(1, 2).readAll(), ElementsAre(1, 4, 2, 5));
  EXPECT_THAT(matrix.sliceRows(1, 1).transposed().readAll(), ElementsAre(3, 4, 5));
  EXPECT_THAT(matrix.transposed().transposed().readAll(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(MatrixTest, ReordersRotaryPairsInsideEachHead) {
  const Matrix matrix = counting({12, 1});
  EXPECT_THAT(matrix.withPairsSeparated(6).readAll(), ElementsAre(0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11));
  EXPECT_THAT(matrix.withPairsAdjacent(6).readAll(), ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
  EXPECT_THAT(matrix.sliceRows(3, 6).withPairsSeparated(6).readAll(), ElementsAre(3, 5, 7, 4, 6, 8));
  EXPECT_EQ(matrix.withPairsSeparated(6).withPairsAdjacent(6).readAll(), matrix.readAll());
}

TEST_F(MatrixTest, DescribesViewsOfOtherElementsDifferently) {
  const Matrix matrix = counting({6, 6});
  EXPECT_NE(matrix.describeView(), matrix.transposed().describeView());
  EXPECT_NE(matrix.sliceRows(0, 3).describeView(), matrix.sliceRows(3, 3).describeView());
  EXPECT_NE(matrix.withPairsAdjacent(6).describeView(), matrix.withPairsSeparated(6).describeView());
}

TEST_F(MatrixTest, GivesAStoredRowInPlaceAndConvertsOthers) {
  const Matrix matrix = counting({2, 3});
  Matrix::RowScratch scratch;
  EXPECT_EQ(static_cast<const void*>(matrix.rowAs(DType::kF32, 1, scratch)), &values_[3]);
  const auto* column = reinterpret_cast<const float*>(matrix.transposed().rowAs(DType::kF32, 2, scratch));
  EXPECT_THAT(std::vector(column, column + 2), ElementsAre(2, 5));
  const auto* halves = reinterpret_cast<const uint16_t*>(matrix.rowAs(DType::kF16, 1, scratch));
  EXPECT_THAT(std::vector(halves, halves + 3), ElementsAre(floatToHalf(3), floatToHalf(4), floatToHalf(5)));
}

TEST_F(MatrixTest, ComputesADerivedMatrixOnlyWhereItIsRead) {
  const Matrix stored = counting({2, 3});
  int made = 0;
  const auto tens = [&](int64_t row, std::span<float> values) {
    ++made;
    for (size_t col = 0; col < values.size(); ++col) values[col] = static_cast<float>(10 * row + col);
  };
  const Matrix derived = stored.derived(4, 3, DType::kF16, "tens", tens);
  const Matrix corner = derived.sliceRows(2, 2).sliceColumns(1, 2);
  EXPECT_EQ(made, 0);
  EXPECT_THAT(corner.readAll(), ElementsAre(21, 22, 31, 32));
  Matrix::RowScratch scratch;
  EXPECT_EQ(*reinterpret_cast<const uint16_t*>(derived.rowAs(DType::kF16, 3, scratch)), floatToHalf(30));
  EXPECT_NE(derived.describeView(), stored.derived(4, 3, DType::kF16, "other", tens).describeView());
  EXPECT_THAT([&] { derived.transposed(); }, failsWith(ErrorKind::kInternal, "counting"));
}

TEST_F(MatrixTest, RefusesViewsThatItCannotExpress) {
  const Matrix matrix = counting({6, 2});
  const auto refused = failsWith(ErrorKind::kInternal, "counting");
  EXPECT_THAT([&] { matrix.sliceRows(4, 3); }, refused);
  EXPECT_THAT([&] { matrix.withPairsSeparated(4); }, refused);
  EXPECT_THAT([&] { matrix.withPairsSeparated(6).sliceRows(0, 2); }, refused);
  EXPECT_THAT([] { Matrix(Tensor{"counting", DType::kQ80, {1, 32}}).transposed(); }, refused);
}

}  // namespace
}  // namespace reprise
