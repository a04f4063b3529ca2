#include "media/codecs/sound_file.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <utility>

namespace reprise {

SoundFile::SoundFile(std::string_view bytes) : bytes_(bytes) { open(SFM_READ); }

SoundFile::SoundFile(int format, int sampleRate) : info_{.samplerate = sampleRate, .channels = 1, .format = format} {
  open(SFM_WRITE);
}

SoundFile::~SoundFile() { close(); }

std::string SoundFile::close() {
  if (handle_ != nullptr) sf_close(std::exchange(handle_, nullptr));
  return std::move(written_);
}

void SoundFile::open(int mode) {
  static SF_VIRTUAL_IO access = {
      .get_filelen = [](void* self) -> sf_count_t { return std::ssize(static_cast<SoundFile*>(self)->bytes_); },
      .seek = [](sf_count_t offset, int origin, void* self) -> sf_count_t {
        SoundFile& file = *static_cast<SoundFile*>(self);
        const size_t base = origin == SEEK_SET ? 0 : origin == SEEK_CUR ? file.position_ : file.bytes_.size();
        const auto position = static_cast<sf_count_t>(base + offset);
        if (position < 0) return -1;
        file.position_ = position;
        return position;
      },
      .read = [](void* into, sf_count_t count, void* self) -> sf_count_t {
        SoundFile& file = *static_cast<SoundFile*>(self);
        if (file.unreadBytes() == 0 || count <= 0) return 0;
        const size_t copied = file.bytes_.copy(static_cast<char*>(into), count, file.position_);
        file.position_ += copied;
        return static_cast<sf_count_t>(copied);
      },
      .write = [](const void* from, sf_count_t count, void* self) -> sf_count_t {
        SoundFile& file = *static_cast<SoundFile*>(self);
        file.written_.resize(std::max<size_t>(file.written_.size(), file.position_ + count));
        std::copy_n(static_cast<const char*>(from), count, file.written_.data() + file.position_);
        file.bytes_ = file.written_;
        file.position_ += count;
        return count;
      },
      .tell = [](void* self) { return static_cast<sf_count_t>(static_cast<SoundFile*>(self)->position_); }};
  // Opening writes to the library's globals.
  static std::mutex opening;
  const std::lock_guard lock(opening);
  handle_ = sf_open_virtual(&access, mode, &info_, this);
}

}  // namespace reprise
