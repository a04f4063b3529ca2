#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace reprise::jinja {

// Reads what stands within a tag. The parser of statements builds on it.
class ExpressionParser {
 protected:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // One level of the parser's recursion.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    int& depth_;
  };

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // Whether this name or symbol comes next.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(TokenKind kind, std::string_view description);
  [[noreturn]] void failOnToken(std::string_view expected) const;

  template <class... Children>
  Node make(Op op, Children... children) const {
    Node node{.op = op, .line = line_};
    (adopt(node, std::move(children)), ...);
    return node;
  }
  static Node named(std::string name, Node node);
  static void adopt(Node& parent, Node child);
  Node constant(Value value) const;

  Node parseExpression();
  // Without `a if b else c`, for where an `if` has another meaning.
  Node parseOr();
  // One expression, or a tuple of several without brackets.
  Node parseTuple(bool withConditionals = true);
  // Reads `name(arguments)`, the part that follows a "|".
  Node parseFilter(Node input);

  // Calls `parseItem` for each item of a list with commas, and passes `closer`.
  template <class ParseItem>
  void parseUntil(std::string_view closer, ParseItem parseItem) {
    while (!accept(closer)) {
      parseItem();
      if (!accept(",")) return expect(closer);
    }
  }

 private:
  Node parseAnd();
  Node parseNot();
  Node parseOperations(size_t level);
  std::string acceptOperator(size_t level);
  Node parseSigned();
  Node parseFiltersAndTests(Node node);
  Node parseTest(Node subject);
  Node parsePostfix(Node node);
  Node parseSubscript(Node value);
  void parseArguments(Node& call);
  Node parsePrimary();
  Node parseBrackets();
  Node parseWord();
  Node parseNumber();

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int line_ = 1;  // of the last token passed
  int depth_ = 0;
};

}  // namespace reprise::jinja
