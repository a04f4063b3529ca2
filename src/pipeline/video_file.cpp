#include "pipeline/video_file.h"

#include <chrono>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "base/error.h"
#include "media/wav.h"
#include "pipeline/layouts.h"

namespace reprise::pipeline {
namespace {

constexpr int kDefaultFrameRate = 24;
constexpr size_t kMaxMp4Bytes = size_t{1} << 30;

std::filesystem::path frameFile(const std::filesystem::path& folder, int64_t number) {
  return folder / fmt::format("frame-{:06}.ppm", number);
}

// Starts ffmpeg, to write an MP4 to its standard output.
std::unique_ptr<Subprocess> startFfmpeg(std::vector<std::string> arguments, std::string_view secondInput = {}) {
  arguments.insert(arguments.begin(), {"ffmpeg", "-v", "error"});
  // A pipe cannot be rewound to write the index. With the index delayed, it can say where each track starts.
  arguments.insert(arguments.end(), {"-movflags", "frag_keyframe+delay_moov", "-f", "mp4", "pipe:1"});
  return std::make_unique<Subprocess>(
      arguments, SubprocessOptions{
                     .timeLimit = std::chrono::hours(1), .maxOutputBytes = kMaxMp4Bytes, .secondInput = secondInput});
}

std::unique_ptr<Subprocess> startEncoder(const PortValue& frames) {
  const std::string size = fmt::format("{}x{}", frames.shape[2], frames.shape[1]);
  const std::string rate = std::to_string(frames.rate > 0 ? frames.rate : kDefaultFrameRate);
  // Players want 4:2:0, which wants even sides. Unless told the matrix that ffmpeg used, they guess it by the size.
  return startFfmpeg({"-f", "rawvideo", "-pixel_format", "rgb24", "-video_size", size, "-framerate", rate, "-i",
                      "pipe:0", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-colorspace",
                      "smpte170m"});
}

std::string withSound(std::string_view mp4, std::string_view wav) {
  const std::unique_ptr<Subprocess> muxer =
      startFfmpeg({"-f", "mp4", "-i", "pipe:0", "-f", "wav", "-i", "pipe:3", "-c:v", "copy", "-c:a", "aac"}, wav);
  muxer->write(mp4);
  return muxer->finish();
}

void tryEncoding() {
  constexpr int kSide = 16;
  constexpr int kRate = 32'000;
  const std::vector<uint8_t> black(size_t{kSide} * kSide * 3);
  const PortValue frame = imageValue(black, kSide, kSide);
  const std::unique_ptr<Subprocess> encoder = startEncoder(frame);
  encoder->write(frame.text());
  withSound(encoder->finish(), encodeWav({kRate, std::vector<float>(kRate / kDefaultFrameRate)}));
}

}  // namespace

bool VideoFile::namesMp4(const std::filesystem::path& path) { return lowerCase(path.extension().string()) == ".mp4"; }

VideoFile::VideoFile(std::filesystem::path path) : path_(std::move(path)) {
  if (isFolder()) return;
  constexpr std::string_view kOtherWay = "or name a folder to get the frames and a WAV as files";
  if (!hasProgram("ffmpeg")) fail(ErrorKind::kNotFound, "an MP4 needs the ffmpeg program. Install it, {}.", kOtherWay);
  try {
    tryEncoding();
  } catch (const Error& error) {
    fail(error.kind(), "cannot make an MP4: {}. Install another ffmpeg, {}.", error.what(), kOtherWay);
  }
}

void VideoFile::write(const PortValue& frames) {
  if (frames.rows() == 0) return;
  if (!holdsRgb(frames)) {
    fail(ErrorKind::kUnsupported, "only frames of bytes in the shape [frames, height, width, 3] can be stored.");
  }
  if (!isFolder()) {
    if (!encoder_) {
      mp4_.emplace(path_);
      encoder_ = startEncoder(frames);
    }
    encoder_->write(frames.text());
    mp4_->write(encoder_->takeOutput());
    frames_ += frames.rows();
    return;
  }
  std::error_code error;
  std::filesystem::create_directory(path_, error);
  if (error) failOnFile("create", path_, error.value());
  for (int64_t frame = 0; frame < frames.rows(); ++frame) {
    AtomicFile file(frameFile(path_, ++frames_));
    file.write(fmt::format("P6\n{} {}\n255\n", frames.shape[2], frames.shape[1]));
    file.write(frames.slice(frame, 1).text());
    file.commit();
  }
}

void VideoFile::commit(std::string_view wav) {
  if (encoder_) {
    mp4_->write(std::exchange(encoder_, nullptr)->finish());
    // The picture is safe even if adding the sound fails.
    mp4_->commit();
    if (!wav.empty()) writeFile(path_, withSound(readFile(path_, kMaxMp4Bytes), wav));
  }
  if (!isFolder() || frames_ == 0) return;
  if (!wav.empty()) writeFile(path_ / "audio.wav", wav);
  // The end of a longer clip that was here before would pass for this one's.
  std::error_code ignored;
  for (int64_t next = frames_ + 1; std::filesystem::remove(frameFile(path_, next), ignored);) ++next;
}

}  // namespace reprise::pipeline
