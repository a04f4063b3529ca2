#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/subprocess.h"
#include "base/utf8.h"
#include "pipeline/runners/piper/phonemes.h"
#include "pipeline/runners/piper/sentences.h"
#include "support/expect_error.h"

namespace reprise::pipeline {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Le;
using ::testing::SizeIs;

// The sentences of a text that arrives `piece` bytes at a time.
std::vector<std::string> sentencesOf(std::string_view text, size_t piece = 1) {
  std::vector<std::string> sentences;
  for (size_t start = 0, arrived = 0; start < text.size();) {
    const size_t length = firstSentence(text.substr(start, arrived - start), arrived == text.size());
    if (length == 0) arrived = std::min(arrived + piece, text.size());
    if (length > 0) sentences.emplace_back(text.substr(start, length));
    start += length;
  }
  return sentences;
}

TEST(Sentences, EndAtMarksAndLinesHoweverTheTextArrives) {
  for (const size_t piece : {1, 3, 1000}) {
    EXPECT_THAT(sentencesOf("Dr. J. Doe paid 3.5 in 1990. \"Why?\" So did I. A list:\n1. One\n你好。Bye", piece),
                ElementsAre("Dr. J. Doe paid 3.5 in 1990.", " \"Why?\"", " So did I.", " A list:\n", "1. One\n",
                            "你好。", "Bye"));
  }
}

TEST(Sentences, WaitForWhatFollowsAFullStop) {
  EXPECT_EQ(firstSentence("It costs 3.", false), 0);
  EXPECT_EQ(firstSentence("It costs 3. ", false), 11);
}

TEST(Sentences, AreCutBetweenWordsOrCharactersPastTheLimit) {
  for (const std::string unit : {"word ", "語", " "}) {
    std::string text;
    while (text.size() < 3 * kMaxSentenceBytes) text += unit;
    const std::vector<std::string> sentences = sentencesOf(text, 7);
    EXPECT_THAT(sentences, Each(SizeIs(Le(kMaxSentenceBytes))));
    for (const std::string& sentence : sentences) EXPECT_EQ(sentence.size() % unit.size(), 0);
  }
}

TEST(Clauses, KeepTheirMarksAndDropMarkdown) {
  EXPECT_THAT(clausesOf("Dr. Doe, at 3:30; *now*!"),
              ElementsAre(FieldsAre("Dr Doe", ','), FieldsAre(" at 3:30", ';'), FieldsAre("  now ", '!')));
  EXPECT_THAT(clausesOf(" ``` \n"), IsEmpty());
}

Phonemizer phonemizer(const char* type, const char* language = "en") {
  const Json voice = {{"phoneme_type", type},
                      {"espeak", {{"voice", language}}},
                      {"phoneme_id_map", {{"_", {0}}, {"^", {1}}, {"$", {2}}, {"e", {7}}, {"\u0301", {8, 9}}}}};
  return Phonemizer(JsonField(voice));
}

TEST(Phonemes, AreDecomposedAndPadded) {
  const Phonemizer letters = phonemizer("text");
  EXPECT_EQ(letters.phonemesOf("\u00c9x,  y.", {}), U"e\u0301x, y.");
  EXPECT_THAT(letters.idsOf(U"e\u0301x$"), ElementsAre(1, 0, 7, 0, 8, 9, 0, 2));
}

TEST(Phonemes, ComeFromEspeakWhichTakesNoCommandFromTheText) {
  if (!hasProgram("espeak-ng")) GTEST_SKIP() << "espeak-ng is not installed";
  const Phonemizer english = phonemizer("espeak");
  EXPECT_EQ(english.phonemesOf("Yes, please!", {}), U"jˈɛs, plˈiːz!");
  EXPECT_EQ(english.phonemesOf("[[jEs]]", {}), english.phonemesOf("jEs", {}));
  EXPECT_EQ(english.phonemesOf("\00150S", {}), english.phonemesOf("50S", {}));
}

TEST(Phonemes, RefuseAVoiceThatTheyCannotServe) {
  EXPECT_THAT([] { phonemizer("pinyin"); }, testing::failsWith(ErrorKind::kInvalidInput, "phoneme_type", "espeak"));
  EXPECT_THAT([] { phonemizer("espeak", "../x"); }, testing::failsWith(ErrorKind::kInvalidInput, "espeak.voice"));
}

}  // namespace
}  // namespace reprise::pipeline
