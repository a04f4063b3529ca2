// Loads Whisper, transcribes a recording of English a few times, and prints the mean seconds and the text.
// bench/whisper.py runs it.
#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>

#include "base/stopwatch.h"
#include "engine/speech/transcriber.h"
#include "media/decode.h"

int main(int count, char** arguments) try {
  using namespace reprise;
  if (count != 6) {
    fmt::print(stderr, "usage: transcribe_bench MODEL q8|stored THREADS REPEATS AUDIO\n");
    return 2;
  }
  const bool stored = std::string_view(arguments[2]) == "stored";
  Transcriber transcriber({.model = arguments[1],
                           .weights = stored ? WeightPrecision::kStored : WeightPrecision::kQ8,
                           .threads = std::stoi(arguments[3]),
                           .device = Device::kCpu});
  transcriber.load();
  const int repeats = std::stoi(arguments[4]);
  std::string text;
  const Stopwatch watch;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    text = transcriber.transcribe(readAudio(arguments[5], Transcriber::kSampleRate).samples, {.language = "en"}).text;
  }
  fmt::print("{}\n{}\n", watch.seconds() / repeats, text);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
