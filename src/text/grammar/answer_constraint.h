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
    // Once the answer has held this, any token may come where the grammar is complete, and one that leaves it ends the
    // answer. A model that was not trained on calls goes on talking after one, and would be forced into another.
    std::string leavesAfter;
  };

  AnswerConstraint(AnswerVocabulary vocabulary, Matcher matcher, Rules rules);

  std::span<const uint32_t> allowed() override;
  void accept(int32_t token) override;
  bool finished() const override { return finished_; }

 private:
  bool isFree() const { return mayLeave_ && matcher_.complete(); }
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
  Delimiter leavesAfter_;
  bool mayLeave_ = false;
  std::vector<uint32_t> everything_;
  bool fresh_ = false;  // the mask is for the next token
  bool finished_ = false;
};

}  // namespace reprise
