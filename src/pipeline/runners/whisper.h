#pragma once

#include "engine/speech/transcriber.h"
#include "reprise/stage.h"

namespace reprise::pipeline {

// Speech in, text out. See docs/speech.md.
Runner whisperRunner();

TranscribeOptions readWhisperConfig(const Json& config);

}  // namespace reprise::pipeline
