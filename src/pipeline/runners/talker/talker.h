#pragma once

#include <string>
#include <vector>

#include "reprise/pipeline.h"

namespace reprise::pipeline {

// A thinker's prompt and answer in, frames of codes out, as the answer comes.
Runner talkerRunner();

// The names that a stage of that runner takes as `speaker`.
std::vector<std::string> speakersOf(const IStage& talker);

}  // namespace reprise::pipeline
