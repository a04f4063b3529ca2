#pragma once

#include <memory>
#include <vector>

#include "api/opened_model.h"
#include "api/prompt.h"
#include "engine/job.h"
#include "reprise/request.h"
#include "text/answer_parser.h"
#include "text/grammar/guide.h"
#include "text/tools/call_reader.h"

namespace reprise {

// What all the answers to one request follow.
struct AnswerGrammars {
  std::vector<GrammarSource> sources;
  CallableTools tools;  // none where no call may come
  CallReader::Calls calls = CallReader::Calls::kAnywhere;
};

// What one model's answers may be, and how they are read. Any thread may call it.
class AnswerRules {
 public:
  explicit AnswerRules(const OpenedModel& model);
  ~AnswerRules();

  // Throws for a guide or tools beyond the limits. It needs no prompt, so it comes before a long one is tokenized.
  AnswerGrammars grammarsOf(const LLMGenerationRequest::Request& request, const GenerationSettings& settings) const;

  // Sets the job's end tokens, text stream, thinking budget and constraint, and returns the parser of its text. The
  // job has its prompt and sampling already.
  AnswerParser apply(const LLMGenerationRequest::Request& request, const GenerationSettings& settings,
                     const AnswerGrammars& grammars, const Prompt& prompt, Job& job) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
