#pragma once

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// Qwen3-Omni's codec frames in, speech out. See docs/vocoders.md.
Runner code2WavRunner();

}  // namespace reprise::pipeline
