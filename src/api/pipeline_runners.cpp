#include "reprise/pipeline.h"

namespace reprise::pipeline {

Runners builtinRunners() {
  Runners runners;
  return runners;
}

}  // namespace reprise::pipeline
