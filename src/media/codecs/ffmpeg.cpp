#include "media/codecs/ffmpeg.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/subprocess.h"

namespace reprise {
namespace {

using Words = std::vector<std::string>;

constexpr std::chrono::seconds kTimeLimit(120);

std::string run(Words command, const Words& outputOptions, std::string_view bytes, const FileKind& kind,
                size_t maxOutputBytes) {
  if (!hasProgram(command[0])) {
    fail(ErrorKind::kUnsupported,
         "reading this {} file takes the {} program. Install ffmpeg, or convert the file to {}.", kind.name, command[0],
         kind.holds == Holds::kImage ? "PNG" : "WAV");
  }
  command.insert(command.end(), {"-loglevel", "error", "-f", std::string(kind.demuxer)});
  // Without this, a TIFF would come in pieces.
  if (kind.demuxer == "tiff_pipe") command.insert(command.end(), {"-frame_size", std::to_string(bytes.size())});
  if (kind.demuxer == "mov") {
    // The index of an MP4 often stands at its end. The cache lets ffmpeg go back in what it has read from the pipe.
    command.insert(command.end(),
                   {"-protocol_whitelist", "cache,pipe", "-read_ahead_limit", "-1", "-i", "cache:pipe:0"});
  } else {
    command.insert(command.end(), {"-protocol_whitelist", "pipe", "-i", "pipe:0"});
  }
  command.insert(command.end(), outputOptions.begin(), outputOptions.end());
  return runProgram(command, bytes, {.timeLimit = kTimeLimit, .maxOutputBytes = maxOutputBytes});
}

// The number in a line of ffprobe's, or 0.
double numberAfter(const std::string& report, std::string_view key) {
  const size_t at = report.find(key);
  return at == std::string::npos ? 0 : std::strtod(report.c_str() + at + key.size(), nullptr);
}

}  // namespace

std::string pngFromFfmpeg(std::string_view bytes, const FileKind& kind, const MediaLimits& limits) {
  // The PNG is not compressed, and is held while it is decoded.
  constexpr uint64_t kBytesPerPixel = 16;
  const auto maxPixels =
      static_cast<int64_t>(std::min<uint64_t>(limits.maxPixels, limits.maxImageBytes / kBytesPerPixel));
  try {
    return run(
        {"ffmpeg", "-nostdin", "-max_pixels", std::to_string(std::min<int64_t>(maxPixels, INT32_MAX))},
        {"-frames:v", "1", "-pix_fmt", "rgba", "-c:v", "png", "-compression_level", "0", "-f", "image2pipe", "pipe:1"},
        bytes, kind, static_cast<size_t>(maxPixels) * 6 + 4096);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kIo) throw;
    fail(ErrorKind::kInvalidInput, "this {} file is damaged, or beyond the limit of {} pixels. Export it as a PNG.",
         kind.name, withCommas(maxPixels));
  }
}

AudioHeader probeAudio(std::string_view bytes, const FileKind& kind) {
  const Words options = {"-select_streams", "a:0", "-show_entries", "stream=sample_rate:format=duration"};
  const std::string report = run({"ffprobe"}, options, bytes, kind, 1 << 16);
  const int sampleRate = static_cast<int>(numberAfter(report, "sample_rate="));
  if (sampleRate <= 0)
    fail(ErrorKind::kInvalidInput, "this {} file has no sound. Check that it is the right one.", kind.name);
  return {sampleRate, numberAfter(report, "duration=")};
}

Audio audioFromFfmpeg(std::string_view bytes, const FileKind& kind, int sampleRate, const MediaLimits& limits) {
  const size_t seconds = static_cast<size_t>(limits.maxSeconds) + 1;
  const Words options = {"-map",
                         "0:a:0",
                         "-t",
                         std::to_string(seconds),
                         "-ac",
                         "1",
                         "-rematrix_maxval",
                         "1",
                         "-ar",
                         std::to_string(sampleRate),
                         "-f",
                         "f32le",
                         "pipe:1"};
  const std::string raw = run({"ffmpeg", "-nostdin"}, options, bytes, kind, (seconds + 1) * sampleRate * sizeof(float));
  Audio audio{sampleRate, std::vector<float>(raw.size() / sizeof(float))};
  raw.copy(reinterpret_cast<char*>(audio.samples.data()), audio.samples.size() * sizeof(float));
  return audio;
}

}  // namespace reprise
