#pragma once

#include <memory>

#include "api/opened_model.h"
#include "api/prompt.h"
#include "engine/job.h"
#include "reprise/request.h"
#include "text/answer_parser.h"

namespace reprise {

// What one model's answers may be, and how they are read. Any thread may call it.
class AnswerRules {
 public:
  explicit AnswerRules(const OpenedModel& model);
  ~AnswerRules();

  // Sets the job's end tokens, text stream, thinking budget and constraint, and returns the parser of its text. The
  // job has its prompt and sampling already.
  AnswerParser apply(const LLMGenerationRequest::Request& request, const GenerationSettings& settings,
                     const Prompt& prompt, Job& job) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
