#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "api/reply.h"
#include "pipeline/runners/talker/prompt_row.h"
#include "reprise/stage.h"

namespace reprise {

// What a later stage, such as a talker, reads of an answer under way. Each value holds all its rows so far, and stays
// valid for as long as this lives, even once the reply is gone. Only construction allocates.
class AnswerFeed {
 public:
  explicit AnswerFeed(const Reply& reply);

  // Takes in what the engine has written since.
  void update();

  // A PromptRow for each token.
  pipeline::PortValue prompt() const;
  // A hidden state for each token of the prompt's images and clips, where Serving::keepsHidden asked for them.
  pipeline::PortValue hidden() const;
  // The ids of the answer's text, without thoughts, calls or a stop string. The very last token is left out too: it
  // ends the turn, and where a limit came first, the reference still drops it.
  pipeline::PortValue tokens() const;

 private:
  void sort(size_t token);

  std::shared_ptr<const Channel> channel_;
  std::vector<pipeline::PromptRow> prompt_;
  AnswerParser parser_;
  StreamChunk chunk_;
  Channel::Status status_;
  size_t sorted_ = 0;
  ReservedArray<int32_t> tokens_;
  size_t shown_ = 0;  // of those. The others have given no text yet
  bool calling_ = false;
};

}  // namespace reprise
