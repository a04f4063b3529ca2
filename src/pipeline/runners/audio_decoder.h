#pragma once

#include "reprise/stage.h"

namespace reprise::pipeline {

// MiniMax-H3's audio latents in, sound out. See docs/vocoders.md.
Runner audioDecoderRunner();

}  // namespace reprise::pipeline
