#pragma once

#include <sndfile.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace reprise {

// A file of libsndfile's in memory.
class SoundFile {
 public:
  // Reads `bytes`, which must outlive this object.
  explicit SoundFile(std::string_view bytes);
  // Writes one channel.
  SoundFile(int format, int sampleRate);
  ~SoundFile();
  SoundFile(const SoundFile&) = delete;
  SoundFile& operator=(const SoundFile&) = delete;

  // Null where the library does not know the format.
  SNDFILE* handle() const { return handle_; }
  const SF_INFO& info() const { return info_; }
  size_t unreadBytes() const { return position_ < bytes_.size() ? bytes_.size() - position_ : 0; }

  // Completes the file, and gives what was written.
  std::string close();

 private:
  void open(int mode);

  std::string written_;
  std::string_view bytes_;
  size_t position_ = 0;
  SF_INFO info_{};
  SNDFILE* handle_ = nullptr;
};

}  // namespace reprise
