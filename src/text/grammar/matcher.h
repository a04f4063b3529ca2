#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "text/grammar/guide.h"
#include "text/tokenizer.h"

// The one place that runs XGrammar.
namespace reprise {

// Follows one answer through a grammar.
class Matcher {
 public:
  struct State;
  explicit Matcher(std::unique_ptr<State> state);
  Matcher(Matcher&&) noexcept;
  ~Matcher();

  // Sets a bit for each token that may come next. End tokens are never among them.
  void fill(std::span<uint32_t> mask);
  void accept(int32_t token);
  // Whether the answer may end here.
  bool complete() const;
  void restart();

 private:
  std::unique_ptr<State> state_;
};

// Compiles grammars for one vocabulary, and keeps the recent ones. Any thread may call it.
class GrammarCompiler {
 public:
  // Of the control tokens and `endTokens`, a grammar can match only `markers`, and only by id.
  GrammarCompiler(const Tokenizer& tokenizer, int32_t vocabularySize, std::span<const int32_t> endTokens,
                  std::span<const int32_t> markers);
  ~GrammarCompiler();

  // For answers that match any of the sources.
  Matcher start(std::span<const GrammarSource> sources) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise
