#include "formats/json_writer.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

namespace reprise {
namespace {

std::string compactOf(const Json& value) {
  std::string json;
  appendJson(json, value);
  return json;
}

TEST(JsonWriter, WritesValuesAsNlohmannDoes) {
  Json value = Json::parse(R"({"z": [1, -2, 3.5, -0.0, 1e300, 18446744073709551615], "a\n": {"": null},
                               "b": [true, false, [], {}, [[""]]]})");
  value["c"] = {NAN, HUGE_VAL};
  EXPECT_EQ(compactOf(value), value.dump());
}

TEST(JsonWriter, EscapesAndRepairsTextAsNlohmannDoes) {
  const auto pieces =
      std::to_array<std::string>({"some plain words", "é", "€", "😀", "\xE2\x82", "\xF0", "\xED\xA0", "\x9F", "\xFF"});
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (int i = 0; i < round % 9; ++i) {
      text += random() % 2 == 0 ? pieces[random() % pieces.size()] : std::string(1, static_cast<char>(random() % 128));
    }
    ASSERT_EQ(compactOf(text), Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  }
}

TEST(JsonWriter, LeavesNothingThatPythonTakesForALineEnd) {
  EXPECT_EQ(compactOf("\v\f\x1C\x1D\x1E\u0085\u2028\u2029"), R"("\u000b\f\u001c\u001d\u001e\u0085\u2028\u2029")");
}

}  // namespace
}  // namespace reprise
