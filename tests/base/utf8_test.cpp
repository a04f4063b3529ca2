#include "base/utf8.h"

#include <gtest/gtest.h>

namespace reprise {
namespace {

using namespace std::string_literals;

std::string withReplacements(std::string_view pattern) {
  std::string text;
  for (const char c : pattern) text += c == '?' ? "\uFFFD"s : std::string(1, c);
  return text;
}

std::string utf16(std::u16string_view units, bool bigEndian) {
  std::string bytes;
  for (const char16_t unit : units) {
    bytes += static_cast<char>(bigEndian ? unit >> 8 : unit);
    bytes += static_cast<char>(bigEndian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Utf8, EncodesAsTheCompilerDoes) {
  std::string text;
  for (const char32_t c : {0x7F, 0x80, 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF, 0xD800, 0x110000}) appendUtf8(text, c);
  EXPECT_EQ(text, "\x7F\u0080\u07FF\u0800\uFFFF\U00010000\U0010FFFF\uFFFD\uFFFD");
}

TEST(Utf8, DecodesEveryCharacterAndKnowsEachOfItsStarts) {
  for (char32_t c = 0; c <= 0x10FFFF; c = c == 0xD7FF ? 0xE000 : c + 1) {
    std::string text;
    appendUtf8(text, c);
    const Utf8Char decoded = decodeUtf8(text);
    ASSERT_TRUE(decoded.status == Utf8Char::Status::kValid && decoded.codePoint == c && decoded.length == text.size())
        << +c;
    for (text.pop_back(); !text.empty(); text.pop_back())
      ASSERT_TRUE(decodeUtf8(text).status == Utf8Char::Status::kIncomplete) << +c;
  }
}

// The examples of "U+FFFD Substitution of Maximal Subparts", in chapter 3 of the Unicode Standard.
TEST(Utf8, ReplacesBrokenCharactersAsUnicodeRecommends) {
  EXPECT_EQ(sanitizeUtf8("\xC0\xAF\xE0\x80\xBF\xF0\x81\x82\x41"), withReplacements("????????A"));
  EXPECT_EQ(sanitizeUtf8("\xED\xA0\x80\xED\xBF\xBF\xED\xAF\x41"), withReplacements("????????A"));
  EXPECT_EQ(sanitizeUtf8("\xF4\x91\x92\x93\xFF\x41\x80\xBF\x42"), withReplacements("?????A??B"));
  EXPECT_EQ(sanitizeUtf8("\xE1\x80\xE2\xF0\x91\x92\xF1\xBF\x41"), withReplacements("????A"));
}

TEST(DecodeText, ReadsUtf16InBothOrdersWithOrWithoutAMark) {
  const std::pair<std::u16string, std::string> texts[] = {
      {u"{\"a\": \"é😀\"}\r\n", "{\"a\": \"é😀\"}\r\n"},
      {u"7", "7"},
      {u"“Quoted” text", "“Quoted” text"},
      {u"[\"这是一段很长的中文句子里面没有空格\"]", "[\"这是一段很长的中文句子里面没有空格\"]"}};
  for (const auto& [units, expected] : texts) {
    for (const bool bigEndian : {false, true}) {
      EXPECT_EQ(decodeText(utf16(units, bigEndian)), expected);
      EXPECT_EQ(decodeText(utf16(u"\uFEFF" + units, bigEndian)), expected);
    }
  }
}

TEST(DecodeText, ReplacesBrokenUtf16) {
  EXPECT_EQ(decodeText(utf16(u"\uFEFFx\xD83Dy\xDE00", false) + "z"), withReplacements("x?y??"));
}

TEST(DecodeText, KeepsUtf8ApartFromItsMark) {
  EXPECT_EQ(decodeText(""), "");
  EXPECT_EQ(decodeText("\uFEFFé\r\n"), "é\r\n");
  EXPECT_EQ(decodeText("a\0stray zero"s), "a\0stray zero"s);
  EXPECT_EQ(decodeText("caf\xE9"), withReplacements("caf?"));
}

TEST(Printable, EscapesControlsAndCutsLongText) {
  EXPECT_EQ(printable("é\n\x1B[2J\u009B\xFF"), "é\\x0a\\x1b[2J\\x9b\uFFFD");
  EXPECT_EQ(printable(std::string(1000, 'a')), std::string(120, 'a') + "...");
}

}  // namespace
}  // namespace reprise
