#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "text/grammar/matcher.h"
#include "text/markers.h"
#include "text/thoughts.h"
#include "text/token_constraint.h"
#include "text/tokenizer.h"

namespace reprise {

// What a model's constraints share.
struct AnswerVocabulary {
  Tokenizer tokenizer;
  int32_t size = 0;  // the model's, which may differ from the tokenizer's
  Markers markers;
  ThoughtTags thoughts;
};

// Holds what follows the thoughts to a grammar. It finds their end as the parser does, so the two always agree.
class AnswerConstraint : public TokenConstraint {
 public:
  struct Rules {
    ThoughtStart start = ThoughtStart::kNever;
    bool offersThought = false;  // the opening tag's token may come first, whatever the grammar says
    bool hasBudget = false;
    std::vector<int32_t> endTokens;  // allowed where the grammar is complete
    std::vector<int32_t> banned;     // also among the thoughts
  };

  AnswerConstraint(AnswerVocabulary vocabulary, Matcher matcher, Rules rules);

  std::span<const uint32_t> allowed() override;
  void accept(int32_t token) override;
  bool finished() const override { return finished_; }

 private:
  void refresh();
  void maskThought();
  void maskAnswer();
  void maskGap();
  std::string textOf(int32_t token) const;
  bool closesBadly(int32_t token) const;
  void set(int32_t token, bool allowed);

  AnswerVocabulary vocabulary_;
  Matcher matcher_;
  Rules rules_;
  ThoughtSplitter splitter_;
  std::vector<uint32_t> mask_;
  bool fresh_ = false;  // the mask is for the next token
  bool finished_ = false;
};

}  // namespace reprise
