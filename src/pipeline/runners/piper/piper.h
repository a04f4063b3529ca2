#pragma once

#include "reprise/stage.h"

namespace reprise::pipeline {

// Text in, speech out, sentence by sentence.
Runner piperRunner();

}  // namespace reprise::pipeline
