#pragma once

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// Text in, speech out, sentence by sentence.
Runner piperRunner();

}  // namespace reprise::pipeline
