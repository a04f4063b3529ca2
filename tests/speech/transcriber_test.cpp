#include "engine/speech/transcriber.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <random>
#include <stdexcept>

#include "base/system.h"
#include "media/decode.h"
#include "support/expect_error.h"
#include "support/real_model.h"
#include "support/speech_fixtures.h"
#include "support/temp_dir.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;
using testing::failsWith;
using testing::speechFixture;
using testing::warble;
using Progress = Transcription::Progress;

constexpr size_t kRate = Transcriber::kSampleRate;

TranscriberConfig stored(const fs::path& model, int streams = 1) {
  return {.model = model.string(), .weights = WeightPrecision::kStored, .threads = 1, .streams = streams};
}
TranscriberConfig tiny(int streams = 1) { return stored(speechFixture("whisper"), streams); }

// The tiny model, with one file changed.
struct ChangedWhisper : testing::TempDir {
  ChangedWhisper(const char* file, const Json& content) {
    fs::copy(speechFixture("whisper"), path());
    fs::remove(path() / file);
    write(file, content.dump());
  }
};

ChangedWhisper englishOnly() {
  return {"generation_config.json", readJsonFile(speechFixture("english_only_generation_config.json"))};
}

std::vector<float> clip(const std::string& name) { return readAudio(speechFixture(name + ".opus"), kRate).samples; }

void expectAsTransformers(Transcriber& transcriber, const std::vector<float>& samples, const Json& wanted) {
  const Json& given = wanted["given"];
  SCOPED_TRACE(given.dump());
  const Transcript got = transcriber.transcribe(samples, {.language = given.value("language", ""),
                                                          .task = parseSpeechTask(given.value("task", "transcribe")),
                                                          .prompt = given.value("prompt", ""),
                                                          .timestamps = given.value("timestamps", false)});
  std::vector<int32_t> tokens;
  auto segment = got.segments.begin();
  for (const Json& part : wanted["segments"]) {
    if (wanted["timed"] == true && segment != got.segments.end() && segment->firstToken == tokens.size()) {
      EXPECT_NEAR(segment->start, std::min(part["start"].get<double>(), got.seconds), 0.011);
      EXPECT_NEAR(segment->end, std::min(part["end"].get<double>(), got.seconds), 0.011);
      ++segment;
    }
    for (const Json& token : part["tokens"]) tokens.push_back(token);
  }
  EXPECT_EQ(got.tokens, tokens);
  EXPECT_EQ(got.text, wanted["text"].get<std::string>());
  EXPECT_EQ(got.language, wanted["language"].get<std::string>());
  EXPECT_EQ(got.segments.end() - segment, wanted["timed"] == true ? 0 : 1);
}

TEST(Transcriber, GivesTheTokensAndTimesOfTransformers) {
  Transcriber multilingual(tiny());
  const ChangedWhisper folder = englishOnly();
  Transcriber english(stored(folder.path()));
  for (const Json& wanted : readJsonFile(speechFixture("tiny.json"))) {
    expectAsTransformers(wanted["given"].contains("english_only") ? english : multilingual,
                         warble(wanted["given"]["seconds"]), wanted);
  }
}

// Gives each stream a piece and a step in turn.
void pushInPieces(Transcriber& transcriber, std::array<std::span<const float>, 2> audio, size_t piece) {
  for (int done = 0; done < 2;) {
    done = 0;
    for (int index = 0; index < 2; ++index) {
      Transcription& run = transcriber.stream(index);
      std::span<const float>& rest = audio[index];
      rest = rest.subspan(run.push(rest.first(std::min(piece, rest.size()))));
      if (rest.empty()) run.endAudio();
      done += run.advance() == Progress::kDone ? 1 : 0;
    }
  }
}

TEST(Transcriber, GivesTheSameWhateverThePiecesAndTheOtherStreams) {
  Transcriber transcriber(tiny(2));
  // Its loudest moment is in the first window, so that it is known when the audio is pushed.
  std::vector<float> longer = warble(9.01);
  for (size_t i = 0; i < kRate / 2; ++i) longer[i] *= 10;
  const std::vector<float> shorter = warble(1.3);
  const Json first = toJson(transcriber.transcribe(longer));
  const Json second = toJson(transcriber.transcribe(shorter, {.language = "de"}));
  for (const size_t piece : {37, 4000, 1'000'000}) {
    transcriber.stream(0).start({});
    transcriber.stream(1).start({.language = "de"});
    pushInPieces(transcriber, {longer, shorter}, piece);
    EXPECT_EQ(toJson(transcriber.stream(0).transcript()), first) << piece;
    EXPECT_EQ(toJson(transcriber.stream(1).transcript()), second) << piece;
  }
}

TEST(Transcriber, StopsAtAnyPointAndLeavesNoTrace) {
  Transcriber transcriber(tiny());
  const std::vector<float> samples = warble(3);
  const Transcript whole = transcriber.transcribe(samples);
  for (const int allowed : {0, 1, 3, 40}) {
    int asked = 0;
    const Transcript part = transcriber.transcribe(samples, {}, [&](const Transcript&) { return asked++ < allowed; });
    EXPECT_EQ(asked, allowed + 1);
    EXPECT_LT(part.tokens.size(), whole.tokens.size());
    EXPECT_EQ(toJson(transcriber.transcribe(samples)), toJson(whole));
  }
  const auto throwing = [](const Transcript&) -> bool { throw std::runtime_error("the reader has left"); };
  EXPECT_THROW(transcriber.transcribe(warble(1), {}, throwing), std::runtime_error);
}

TEST(Transcriber, WritesNothingForSilence) {
  Transcriber transcriber(tiny());
  for (const size_t samples : {size_t{0}, size_t{1}, kRate, 7 * kRate}) {
    const Transcript got = transcriber.transcribe(std::vector(samples, 0.01F));
    EXPECT_EQ(got.text, "");
    EXPECT_TRUE(got.segments.empty());
    EXPECT_EQ(got.seconds, static_cast<double>(samples) / kRate);
  }
}

TEST(Transcriber, TakesATenthOfASecond) {
  const Transcript got = Transcriber(tiny()).transcribe(warble(0.1));
  ASSERT_EQ(got.segments.size(), 1);
  EXPECT_EQ(got.segments[0].end, 0.1);
}

TEST(Transcriber, HearsAllOfTenMinutes) {
  // A sound in every tenth second, the last of them at the very end.
  const std::vector<float> sound = warble(2);
  std::vector<float> samples(600 * kRate);
  for (size_t second = 8; second < 600; second += 10) std::ranges::copy(sound, &samples[second * kRate]);
  const Transcript got = Transcriber(tiny()).transcribe(samples);
  EXPECT_EQ(got.seconds, 600);
  for (int second = 8; second < 600; second += 10) {
    const auto overlaps = [&](const Transcript::Segment& part) { return part.start < second + 2 && part.end > second; };
    EXPECT_TRUE(std::ranges::any_of(got.segments, overlaps)) << second;
  }
  EXPECT_TRUE(std::ranges::is_sorted(got.segments, {}, &Transcript::Segment::start));
}

TEST(Transcriber, KeepsAPromptAsTextAndItsEndWhereItIsTooLong) {
  Transcriber transcriber(tiny());
  const auto with = [&](const std::string& prompt) {
    return transcriber.transcribe(warble(1), {.prompt = prompt}).tokens;
  };
  // Each byte is a token here, and 19 fit, so the start is cut off only if every byte of the rest counts.
  for (const std::string end : {"<|notimestamps|>abc", "<|1.00|>abcdefghijk"}) {
    EXPECT_EQ(with("one " + end), with(std::string(100'000, 'x') + end));
    EXPECT_NE(with(end), with(""));
  }
}

TEST(Transcriber, KnowsALanguageByCodeLocaleOrName) {
  Transcriber transcriber(tiny());
  for (const char* language : {"de", "DE", "de-CH", "de_DE", "German"}) {
    EXPECT_EQ(transcriber.transcribe({}, {.language = language}).language, "de");
  }
  EXPECT_EQ(languageName("de"), "german");
  EXPECT_THAT([&] { transcriber.check({.language = "Klingon"}); },
              failsWith(ErrorKind::kInvalidInput, "\"Klingon\"", "de, en, fr"));
  EXPECT_THAT([] { parseSpeechTask("sing"); }, failsWith(ErrorKind::kInvalidInput, "\"sing\"", "translate"));
}

TEST(Transcriber, RefusesWhatAnEnglishOnlyModelCannotDo) {
  const ChangedWhisper folder = englishOnly();
  const Transcriber english(stored(folder.path()));
  EXPECT_NO_THROW(english.check({.language = "English"}));
  EXPECT_THAT([&] { english.check({.language = "de"}); }, failsWith(ErrorKind::kInvalidInput, "only English", "de"));
  EXPECT_THAT([&] { english.check({.task = SpeechTask::kTranslate}); },
              failsWith(ErrorKind::kInvalidInput, "cannot translate"));
}

TEST(Transcriber, RefusesOtherModelsAndSettingsThatDoNotFit) {
  const fs::path llama = fs::path(REPRISE_FIXTURES) / "models" / "llama";
  EXPECT_TRUE(isWhisper(speechFixture("whisper")));
  EXPECT_FALSE(isWhisper(llama));
  EXPECT_FALSE(isWhisper(speechFixture("tiny.json")));
  EXPECT_THAT([&] { Transcriber{stored(llama)}; }, failsWith(ErrorKind::kUnsupported, "no Whisper model"));

  const auto loadWith = [](const char* file, const char* key, const Json& value) {
    return [=] {
      Json content = readJsonFile(speechFixture("whisper") / file);
      content[key] = value;
      Transcriber{stored(ChangedWhisper(file, content).path())};
    };
  };
  EXPECT_THAT(loadWith("config.json", "num_mel_bins", 128), failsWith(ErrorKind::kInvalidInput, "conv1.weight"));
  EXPECT_THAT(loadWith("config.json", "decoder_attention_heads", 5),
              failsWith(ErrorKind::kUnsupported, "decoder_attention_heads"));
  for (const Json& id : {Json(), Json(3), Json(100'000)}) {
    EXPECT_THAT(loadWith("generation_config.json", "no_timestamps_token_id", id),
                failsWith(ErrorKind::kInvalidInput, "no_timestamps_token_id"));
  }
}

bool fullRun() { return environment("REPRISE_FULL") == "1"; }

void expectRealAsTransformers(const std::string& name) {
  REPRISE_REAL_MODEL(folder, "openai/" + name);
  Transcriber transcriber({.model = folder.string(), .weights = WeightPrecision::kStored});
  for (const Json& wanted : readJsonFile(speechFixture(name + ".json"))) {
    expectAsTransformers(transcriber, clip(wanted["given"]["clip"]), wanted);
  }
}

TEST(RealWhisper, TinyGivesTheTokensOfTransformers) { expectRealAsTransformers("whisper-tiny"); }

TEST(RealWhisper, BaseGivesTheTokensOfTransformers) {
  if (!fullRun()) GTEST_SKIP() << "only with REPRISE_FULL=1";
  expectRealAsTransformers("whisper-base");
}

TEST(RealWhisper, HearsSpeechAndNothingElseAtEightBits) {
  REPRISE_REAL_MODEL(folder, "openai/whisper-tiny");
  Transcriber transcriber({.model = folder.string()});
  EXPECT_EQ(transcriber.transcribe(clip("question")).text, "What is the capital of France?");
  EXPECT_EQ(transcriber.transcribe(std::vector<float>(5 * kRate)).text, "");

  // The hiss of a microphone in a quiet room.
  std::minstd_rand random(1);
  std::vector<float> hiss(5 * kRate);
  for (float& sample : hiss) sample = static_cast<float>(random() % 2001) * 1e-5F - 0.01F;
  EXPECT_EQ(transcriber.transcribe(hiss).text, "");
}

TEST(RealWhisper, HearsAllOfTenMinutes) {
  if (!fullRun()) GTEST_SKIP() << "only with REPRISE_FULL=1";
  REPRISE_REAL_MODEL(folder, "openai/whisper-base");
  const std::vector<float> story = clip("story");
  std::vector<float> samples;
  int tellings = 0;
  for (; samples.size() < 600 * kRate; ++tellings) samples.insert(samples.end(), story.begin(), story.end());
  const Transcript got = Transcriber({.model = folder.string()}).transcribe(samples);
  for (const std::string_view word : {"station", "computer", "children", "beautiful"}) {
    int count = 0;
    for (size_t at = got.text.find(word); at != std::string::npos; at = got.text.find(word, at + 1)) ++count;
    EXPECT_EQ(count, tellings) << word;
  }
  EXPECT_GT(got.segments.back().end, got.seconds - 2);
}

}  // namespace
}  // namespace reprise
