#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "pipeline/runners/talker/prompt_row.h"
#include "reprise/stage.h"

namespace reprise::pipeline {

// A thinker's prompt and answer in, frames of codes out, as the answer comes.
Runner talkerRunner();

// What a server asks of a stage of that runner before it starts an answer.
struct TalkerFacts {
  std::vector<std::string> speakers;
  // Throws what `prepare` would for that prompt. Any thread may call it while the stage lives.
  std::function<void(std::span<const PromptRow>)> checkPrompt;
};
TalkerFacts factsOf(const IStage& talker);

}  // namespace reprise::pipeline
