#pragma once

#include <string>

#include "engine/speech/transcript.h"

namespace reprise {

enum class SubtitleFormat { kSrt, kVtt };

// A cue for each segment that has words.
std::string subtitlesOf(const Transcript& transcript, SubtitleFormat format);

}  // namespace reprise
