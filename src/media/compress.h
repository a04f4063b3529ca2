#pragma once

#include <string>

#include "reprise/media.h"

namespace reprise {

enum class AudioCodec { kMp3, kFlac, kOpus };

// libsndfile writes MP3 since its version 1.1.
bool canCompress(AudioCodec codec);

// A whole file. Every codec takes 16,000, 24,000 and 48,000 samples a second.
std::string compressAudio(const Audio& audio, AudioCodec codec);

}  // namespace reprise
