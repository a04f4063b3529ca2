#include "formats/json_shape.h"

#include <gmock/gmock.h>

namespace reprise {
namespace {

using ::testing::FieldsAre;

TEST(JsonShape, CountsValuesLevelsAndTheItemsOfOneList) {
  EXPECT_THAT(shapeOfJson("7", {}), FieldsAre(1, 0, 0));
  EXPECT_THAT(shapeOfJson("\xEF\xBB\xBF [ [ ], { } ]", {}), FieldsAre(3, 2, 2));
  const char* text = R"({"a": {"all": [1]}, "all": [{"all": [{}, {}]}, 2, {}], "more": [{}]})";
  EXPECT_THAT(shapeOfJson(text, {}, "all"), FieldsAre(13, 5, 3));
  EXPECT_THAT(shapeOfJson(text, {}, "none"), FieldsAre(13, 5, 0));
}

TEST(JsonShape, SeesNothingInStringsOrAfterTheDocument) {
  EXPECT_THAT(shapeOfJson(R"(["\",[{\\", "", "\\\"{"] [1, 2])", {}), FieldsAre(4, 1, 3));
  EXPECT_THAT(shapeOfJson("name,age,[town]", {}), FieldsAre(1, 0, 0));
  EXPECT_THAT(shapeOfJson(R"(["open, [)", {}), FieldsAre(2, 1, 1));
}

TEST(JsonShape, StopsAtTheFirstLimitThatIsPassed) {
  const char* text = "[{}, {}, [[[1, 2, 3]]]]";
  EXPECT_THAT(shapeOfJson(text, {.values = 1}), FieldsAre(2, 2, 1));
  EXPECT_THAT(shapeOfJson(text, {.depth = 2}), FieldsAre(5, 3, 3));
  EXPECT_THAT(shapeOfJson(text, {.items = 1}), FieldsAre(3, 2, 2));
}

}  // namespace
}  // namespace reprise
