#include "api/subtitles.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdint>
#include <string_view>

namespace reprise {
namespace {

std::string clockTime(double seconds, SubtitleFormat format) {
  const int64_t milliseconds = std::llround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", milliseconds / 3'600'000, milliseconds / 60'000 % 60,
                     milliseconds / 1000 % 60, format == SubtitleFormat::kSrt ? ',' : '.', milliseconds % 1000);
}

// One line, in which nothing can pass for a time or, in WebVTT, for markup.
std::string cueText(std::string_view text, SubtitleFormat format) {
  std::string line;
  for (const char c : text) {
    if (static_cast<unsigned char>(c) <= ' ') {
      if (!line.empty() && line.back() != ' ') line += ' ';
    } else if (format == SubtitleFormat::kVtt && (c == '&' || c == '<' || c == '>')) {
      line += c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;";
    } else {
      while (c == '>' && line.ends_with("--")) line.pop_back();
      line += c;
    }
  }
  if (line.ends_with(' ')) line.pop_back();
  return line;
}

}  // namespace

std::string subtitlesOf(const Transcript& transcript, SubtitleFormat format) {
  std::string file = format == SubtitleFormat::kVtt ? "WEBVTT\n\n" : "";
  int cues = 0;
  for (const Transcript::Segment& segment : transcript.segments) {
    const std::string text = cueText(transcript.textOf(segment), format);
    if (text.empty()) continue;
    if (format == SubtitleFormat::kSrt) file += fmt::format("{}\n", ++cues);
    file += fmt::format("{} --> {}\n{}\n\n", clockTime(segment.start, format), clockTime(segment.end, format), text);
  }
  return file;
}

}  // namespace reprise
