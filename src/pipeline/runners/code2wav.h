#pragma once

#include "reprise/stage.h"

namespace reprise::pipeline {

// Qwen3-Omni's codec frames in, speech out. See docs/vocoders.md.
Runner code2WavRunner();

}  // namespace reprise::pipeline
