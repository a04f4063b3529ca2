#pragma once

#include "base/error.h"
#include "reprise/stage.h"

// What audioValue and imageValue make, for those who read a value that came from elsewhere.
namespace reprise::pipeline {

inline void requireMono(const PortValue& audio) {
  if (audio.kind == PortKind::kAudio && audio.shape.size() == 1 && audio.elementBytes == sizeof(float)) return;
  fail(ErrorKind::kInvalidInput, "the input \"audio\" must be one channel of float samples, as audioValue makes it.");
}

inline bool holdsRgb(const PortValue& frames) {
  return frames.shape.size() == 4 && frames.shape[3] == 3 && frames.elementBytes == 1;
}

}  // namespace reprise::pipeline
