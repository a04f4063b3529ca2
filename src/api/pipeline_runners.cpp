#include "pipeline/runners/whisper.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

Runners builtinRunners() {
  Runners runners;
  runners["whisper"] = whisperRunner();
  return runners;
}

}  // namespace reprise::pipeline
