#include "pipeline/video_file.h"

#include <chrono>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace reprise::pipeline {
namespace {

constexpr int kDefaultFrameRate = 24;

std::unique_ptr<Subprocess> startEncoder(const PortValue& frames) {
  const std::string size = fmt::format("{}x{}", frames.shape[2], frames.shape[1]);
  const std::string rate = std::to_string(frames.rate > 0 ? frames.rate : kDefaultFrameRate);
  std::vector<std::string> arguments = {"ffmpeg", "-v", "error"};
  const auto add = [&](std::initializer_list<std::string> more) { arguments.insert(arguments.end(), more); };
  add({"-f", "rawvideo", "-pixel_format", "rgb24", "-video_size", size, "-framerate", rate, "-i", "pipe:0"});
  // Players want 4:2:0, which wants even sides.
  add({"-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"});
  // A pipe cannot be rewound to write the index.
  add({"-movflags", "frag_keyframe+empty_moov", "-f", "mp4", "pipe:1"});
  return std::make_unique<Subprocess>(
      arguments, SubprocessOptions{.timeLimit = std::chrono::hours(1), .maxOutputBytes = size_t{1} << 30});
}

}  // namespace

VideoFile::VideoFile(std::filesystem::path path) : path_(std::move(path)) {
  if (!isFolder() && !hasProgram("ffmpeg")) {
    fail(ErrorKind::kNotFound,
         "an MP4 needs the ffmpeg program. Install it, or name a folder to get the frames as files.");
  }
}

void VideoFile::write(const PortValue& frames) {
  if (frames.rows() == 0) return;
  if (frames.shape.size() != 4 || frames.shape[3] != 3 || frames.elementBytes != 1) {
    fail(ErrorKind::kUnsupported, "only frames of bytes in the shape [frames, height, width, 3] can be stored.");
  }
  if (!isFolder()) {
    if (!encoder_) encoder_ = startEncoder(frames);
    encoder_->write(frames.text());
    frames_ += frames.rows();
    return;
  }
  std::error_code error;
  std::filesystem::create_directory(path_, error);
  if (error) failOnFile("create", path_, error.value());
  for (int64_t frame = 0; frame < frames.rows(); ++frame) {
    AtomicFile file(path_ / fmt::format("frame-{:06}.ppm", ++frames_));
    file.write(fmt::format("P6\n{} {}\n255\n", frames.shape[2], frames.shape[1]));
    file.write(frames.slice(frame, 1).text());
    file.commit();
  }
}

void VideoFile::commit() {
  if (!encoder_) return;
  AtomicFile file(path_);
  file.write(std::exchange(encoder_, nullptr)->finish());
  file.commit();
}

}  // namespace reprise::pipeline
