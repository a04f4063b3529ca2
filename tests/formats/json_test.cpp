#include "formats/json.h"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

using namespace std::string_literals;
using testing::failsWith;
using testing::TempDir;

Json parse(std::string_view text) { return parseJson(text, "input"); }

TEST(Json, ReadsStandardTextAsNlohmannDoes) {
  for (const char* text : {R"( {"z": [1, -2, 3.5, -0.0, 1E+2, 2e-3, 0], "a": {"": null}, "b": [true, false, [], {}]} )",
                           R"("\"\\\/\b\f\n\r\t\u0000\u00e9\u20AC\ud83d\ude00 é€😀")",
                           "[18446744073709551615, 18446744073709551616, -9223372036854775808, -9223372036854775809]",
                           "[0.1, 1.7976931348623157e308, 2.2250738585072014e-308]", "\t\r\n7\r\n"}) {
    EXPECT_EQ(parse(text).dump(), Json::parse(text).dump());
  }
}

TEST(Json, ReadsNonFiniteNumbersAsPythonDoes) {
  const Json json = parse(R"([NaN, Infinity, -Infinity, 1e999, -1e999, 1e-999, "NaN"])");
  EXPECT_TRUE(std::isnan(json[0].get<double>()));
  EXPECT_EQ(json[1].get<double>(), HUGE_VAL);
  EXPECT_EQ(json[2].get<double>(), -HUGE_VAL);
  EXPECT_EQ(json[3].get<double>(), HUGE_VAL);
  EXPECT_EQ(json[4].get<double>(), -HUGE_VAL);
  EXPECT_EQ(json[5].get<double>(), 0);
  EXPECT_EQ(json[6].get<std::string>(), "NaN");
}

TEST(Json, KeepsARepeatedKeysFirstPlaceAndLastValue) {
  EXPECT_EQ(parse(R"({"b": 1, "a": 2, "b": 3, "c": 4, "b": 5})").dump(), R"({"b":5,"a":2,"c":4})");
  // A larger object takes another way.
  EXPECT_EQ(parse(R"({"b": 1, "a": 2, "b": 3, "c": 4, "b": 5, "d": 6, "a": 7, "e": 8, "e": 9})").dump(),
            R"({"b":5,"a":7,"c":4,"d":6,"e":9})");
}

TEST(Json, ReplacesLoneSurrogatesAndBrokenCharacters) {
  EXPECT_EQ(parse(R"("\ud83dx\ude00\ud83d\ud83d\ude00\ud83d\n")").get<std::string>(), "\uFFFDx\uFFFD\uFFFD😀\uFFFD\n");
  EXPECT_EQ(parse("{\"\xFF\": \"a\xE2\x82\"}").dump(), "{\"\uFFFD\":\"a\uFFFD\"}");
}

TEST(Json, GivesThePlaceOfAnErrorInCharacters) {
  EXPECT_THAT([] { parse("{\r\n  \"é€\": tru\r\n}"); },
              failsWith(ErrorKind::kInvalidInput, "input, line 2, column 9", "a value", "'t'"));
  EXPECT_THAT([] { parseJson("[1,", "batch", 41); },
              failsWith(ErrorKind::kInvalidInput, "batch, line 41, column 4", "the end"));
}

TEST(Json, RefusesMalformedText) {
  for (const char* text :
       {"",    " ",        "{",    "[1,]",    "[1 2]",     R"({"a":1,})", R"({"a" 1})", "{a:1}", "{'a':1}", "01",
        "1.",  ".5",       "-",    "+1",      "1e",        "1e+",         "nan",        "-NaN",  "1 1",     "// c\n1",
        "\"a", "\"a\nb\"", "\"\\", R"("\x")", R"("\u12")", R"("\u-123")", R"("\u12)",   "[}",    "\xFF"}) {
    EXPECT_THAT([&] { parse(text); }, failsWith(ErrorKind::kInvalidInput, "line 1, column")) << text;
  }
  EXPECT_THAT([] { parse("1\0"s); }, failsWith(ErrorKind::kInvalidInput, "\\x00"));
}

TEST(Json, StatesItsLimits) {
  EXPECT_TRUE(parse(std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']')).is_array());
  EXPECT_THAT([] { parse(std::string(1'000'000, '[')); }, failsWith(ErrorKind::kCapacity, "128 levels", "column 129"));

  std::string zeros(2 * kMaxJsonValues + 1, '0');
  for (size_t i = 0; i < zeros.size(); i += 2) zeros[i] = i == 0 ? '[' : ',';
  EXPECT_THAT([&] { parse(zeros); }, failsWith(ErrorKind::kCapacity, "8,000,000 values"));
  // One fewer, of which the last three only look like more.
  zeros.resize(zeros.size() - 8);
  EXPECT_EQ(parse(zeros + R"("\",[{\\", [ ], {}])").size(), kMaxJsonValues - 1);

  const TempDir folder;
  const auto huge = folder.write("huge.json", "{");
  std::filesystem::resize_file(huge, kMaxJsonBytes + 1);
  EXPECT_THAT([&] { readJsonFile(huge); }, failsWith(ErrorKind::kCapacity, "huge.json", "128.0 MiB"));
}

TEST(Json, ReadsAnObjectTheSizeOfAVocabularyInOrder) {
  constexpr int kKeys = 300'000;
  std::string text = "{";
  for (int i = kKeys; i > 0; --i) text += '"' + std::to_string(i) + "\":0,";
  text.back() = '}';
  const Json json = parse(text);
  EXPECT_EQ(json.size(), kKeys);
  EXPECT_EQ(json.begin().key(), "300000");
}

TEST(JsonFile, ReadsWhatWindowsEditorsSave) {
  const TempDir folder;
  for (const std::string& bytes :
       {"\xEF\xBB\xBF[\r\n\"é\"]\r\n"s, "\xFF\xFE[\0\"\0\xE9\0\"\0]\0"s, "\0[\0\"\0\xE9\0\"\0]"s}) {
    EXPECT_EQ(readJsonFile(folder.write("a.json", bytes)).dump(), "[\"é\"]");
  }
}

TEST(JsonFile, NamesTheFileInErrors) {
  const TempDir folder;
  EXPECT_THAT([&] { readJsonFile(folder.write("a.json", "{\n,")); },
              failsWith(ErrorKind::kInvalidInput, "a.json, line 2, column 1"));
  EXPECT_THAT([&] { readJsonObject(folder.write("a.json", "[]")); },
              failsWith(ErrorKind::kInvalidInput, "a.json", "not an object"));
  EXPECT_THAT([&] { readJsonFile(folder.path() / "b.json"); }, failsWith(ErrorKind::kNotFound, "b.json"));
}

}  // namespace
}  // namespace reprise
