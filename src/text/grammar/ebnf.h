#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "text/markers.h"

namespace reprise {

// How often something may come.
struct Count {
  static constexpr int64_t kUnbounded = INT32_MAX;
  int64_t least = 0;
  int64_t most = kUnbounded;

  // What is left once it has come this often.
  Count after(int64_t times) const;
  // For an atom of a regex or a grammar. In a regex XGrammar gets `?` and `{n,}` wrong, so they are never written.
  std::string repeat(const std::string& atom) const;
};

// The most times that a guide may demand something, and the deepest that it may nest.
inline constexpr int64_t kMaxRepeats = 10'000;
inline constexpr int kMaxGuideDepth = 32;
// XGrammar writes out a repetition of up to this many, and counts a longer one.
inline constexpr int64_t kUnrolledRepeats = 128;

// Writes a grammar in XGrammar's EBNF. Every function takes and gives expressions.
class Ebnf {
 public:
  explicit Ebnf(Markers markers = {}) : markers_(std::move(markers)) {}

  // Markers in the text become their tokens.
  std::string literal(std::string_view text) const;
  // For a regex in XGrammar's syntax. Both throw where long ones would make the grammar slow to compile.
  std::string regex(std::string_view pattern);
  std::string repeat(const std::string& name, Count count);
  // Any text in which `end` does not occur.
  std::string textWithout(std::string_view end);
  std::string anyOf(std::span<const std::string> choices);

  // The name of a rule with this body. Equal bodies share one.
  std::string rule(const std::string& body, const std::string& options = "");
  // For a rule that refers to itself.
  std::string newName();
  void define(const std::string& name, const std::string& body);

  // The grammar. The next starts afresh, but shares the limits with it.
  std::string finish(const std::string& root);
  // Whether it has grown too long, after which every new rule throws.
  bool isFull() const;

 private:
  void charge(int64_t elements);

  Markers markers_;
  std::string text_;
  std::unordered_map<std::string, std::string> names_;
  size_t count_ = 0;
  int64_t cost_ = 0;
  size_t bytes_ = 0;
};

// Throws where what XGrammar is to be given is too long.
void checkGrammarBytes(size_t bytes);

// Checks the grammars that a client wrote for one guide, which share the limits.
class EbnfChecker {
 public:
  // Throws for one that goes beyond plain GBNF, or beyond the limits.
  void check(std::string_view grammar);

 private:
  size_t rules_ = 0;
  int64_t elements_ = 0;
};

}  // namespace reprise
