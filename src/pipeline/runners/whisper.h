#pragma once

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// Speech in, text out. See docs/speech.md.
Runner whisperRunner();

}  // namespace reprise::pipeline
