#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "base/files.h"
#include "base/subprocess.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

// Stores what a video sink gives. A name that ends in .mp4 is encoded by the ffmpeg program. Any other is a folder,
// which gets frame-000001.ppm and so on, and audio.wav.
class VideoFile {
 public:
  static bool namesMp4(const std::filesystem::path& path);
  // Throws now where an MP4 is asked for and ffmpeg cannot make one, since the first frame may be hours away.
  explicit VideoFile(std::filesystem::path path);

  bool isFolder() const { return !namesMp4(path_); }
  int64_t frames() const { return frames_; }

  void write(const PortValue& frames);
  // An MP4 appears only now, and only if it has a frame. `wav` is a whole WAV file, or empty for no sound.
  void commit(std::string_view wav = {});

 private:
  std::filesystem::path path_;
  int64_t frames_ = 0;
  std::unique_ptr<Subprocess> encoder_;
  std::optional<AtomicFile> mp4_;  // takes what the encoder gives, so that no memory grows beside the stages
};

}  // namespace reprise::pipeline
