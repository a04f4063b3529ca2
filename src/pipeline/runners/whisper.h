#pragma once

#include "reprise/stage.h"

namespace reprise::pipeline {

// Speech in, text out. See docs/speech.md.
Runner whisperRunner();

}  // namespace reprise::pipeline
