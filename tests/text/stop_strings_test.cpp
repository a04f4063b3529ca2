#include "text/stop_strings.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <random>

namespace reprise {
namespace {

using Strings = std::vector<std::string>;

// What each chunk lets out, then what the end of the stream does.
Strings released(const Strings& stops, const Strings& chunks) {
  StopStrings matcher(stops);
  Strings outputs;
  for (const std::string& chunk : chunks) matcher.push(chunk, outputs.emplace_back());
  matcher.finish(outputs.emplace_back());
  return outputs;
}

TEST(StopStrings, EmitsNoPartOfAStopThatSpansChunks) {
  EXPECT_EQ(released({"\nUser:"}, {"Hi.\n", "Us", "er: more", "and more"}), (Strings{"Hi.", "", "", "", ""}));
}

TEST(StopStrings, ReleasesAFalseStartAtOnce) {
  EXPECT_EQ(released({"END"}, {"an E", "N", "T, E"}), (Strings{"an ", "", "ENT, ", "E"}));
}

TEST(StopStrings, HoldsBackWholeCharacters) {
  EXPECT_EQ(released({"日本"}, {"本日", "曜"}), (Strings{"本", "日曜", ""}));
}

TEST(StopStrings, IgnoresEmptyStops) { EXPECT_EQ(released({""}, {"a", "b"}), (Strings{"a", "b", ""})); }

// The text before the stop that ends first, found by trying every place.
std::optional<std::string> beforeFirstStop(const std::string& text, const Strings& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t begin = 0; begin < end; ++begin) {
      if (std::ranges::count(stops, text.substr(begin, end - begin)) > 0) return text.substr(0, begin);
    }
  }
  return std::nullopt;
}

TEST(StopStrings, AgreesWithAPlainSearchHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += "aab"[random() % 3];
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const Strings stops = {letters(2 + random() % 6), letters(3 + random() % 6)};
    StopStrings matcher(stops);
    std::string text;
    std::string out;
    bool stopped = false;
    for (int i = 0; i < 6; ++i) {
      const std::string chunk = letters(random() % 5);
      text += chunk;
      stopped = matcher.push(chunk, out);
    }
    matcher.finish(out);
    const std::optional<std::string> expected = beforeFirstStop(text, stops);
    ASSERT_EQ(stopped, expected.has_value()) << text;
    ASSERT_EQ(out, expected.value_or(text)) << stops[0] << " " << stops[1];
  }
}

}  // namespace
}  // namespace reprise
