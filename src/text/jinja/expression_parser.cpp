#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/utf8.h"
#include "text/jinja/strings.h"

namespace reprise::jinja {
namespace {

// The binary operators, from the loosest to the tightest. The first level compares.
constexpr std::array<std::array<std::string_view, 7>, 5> kOperatorLevels{{
    {"==", "!=", "<", ">", "<=", ">=", "in"},
    {"+", "-"},
    {"~"},
    {"*", "/", "//", "%"},
    {"**"},
}};

[[noreturn]] void failOnNesting(int line, int limit) {
  fail(ErrorKind::kCapacity, "line {}: it nests more than {} levels deep", line, limit);
}

int baseOf(std::string_view integer) {
  const int letter = integer.size() > 1 ? std::tolower(static_cast<unsigned char>(integer[1])) : 0;
  return letter == 'x' ? 16 : (letter == 'o' ? 8 : (letter == 'b' ? 2 : 10));
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > kMaxSyntaxDepth) failOnNesting(parser.line_, kMaxSyntaxDepth);
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++position_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  const bool found = sees(word);
  if (found) next();
  return found;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) failOnToken(fmt::format("'{}'", word));
}

const std::string& ExpressionParser::expect(TokenKind kind, std::string_view description) {
  if (peek().kind != kind) failOnToken(description);
  return next().text;
}

void ExpressionParser::failOnToken(std::string_view expected) const {
  const std::string found = peek().kind == TokenKind::kEnd ? "the end" : fmt::format("'{}'", printable(peek().text));
  failOnSyntax(peek().line, fmt::format("expected {}, but found {}", expected, found));
}

Node ExpressionParser::named(std::string name, Node node) {
  node.name = std::move(name);
  return node;
}

void ExpressionParser::adopt(Node& parent, Node child) {
  // A chain such as a|b|c deepens the tree without any recursion in the parser.
  if (child.height >= kMaxStackDepth) failOnNesting(child.line, kMaxStackDepth);
  parent.height = std::max(parent.height, child.height + 1);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::constant(Value value) const {
  Node node = make(Op::kConstant);
  node.constant = std::move(value);
  return node;
}

Node ExpressionParser::parseTuple(bool withConditionals) {
  Node tuple = make(Op::kTuple);
  do {
    Node item = withConditionals ? parseExpression() : parseOr();
    if (tuple.children.empty() && !sees(",")) return item;
    adopt(tuple, std::move(item));
  } while (accept(",") && !sees(")") && peek().kind != TokenKind::kTagEnd);
  return tuple;
}

Node ExpressionParser::parseExpression() {
  const Nesting nesting(*this);
  Node node = parseOr();
  while (accept("if")) {
    Node condition = parseOr();
    node = make(Op::kConditional, std::move(node), std::move(condition),
                accept("else") ? parseExpression() : constant({}));
  }
  return node;
}

Node ExpressionParser::parseOr() {
  Node node = parseAnd();
  while (accept("or")) node = make(Op::kOr, std::move(node), parseAnd());
  return node;
}

Node ExpressionParser::parseAnd() {
  Node node = parseNot();
  while (accept("and")) node = make(Op::kAnd, std::move(node), parseNot());
  return node;
}

Node ExpressionParser::parseNot() {
  if (!accept("not")) return parseOperations(0);
  const Nesting nesting(*this);
  return make(Op::kNot, parseNot());
}

std::string ExpressionParser::acceptOperator(size_t level) {
  if (level == 0 && sees("not") && sees("in", 1)) {
    next();
    next();
    return "not in";
  }
  const bool found = std::ranges::any_of(kOperatorLevels[level], [&](std::string_view word) { return sees(word); });
  return found ? next().text : "";
}

Node ExpressionParser::parseOperations(size_t level) {
  if (level == kOperatorLevels.size()) return parseFiltersAndTests(parseSigned());
  Node first = parseOperations(level + 1);
  std::string spelling = acceptOperator(level);
  if (spelling.empty()) return first;
  Node node = make(level == 0 ? Op::kComparisons : Op::kOperations, std::move(first));
  for (; !spelling.empty(); spelling = acceptOperator(level)) {
    adopt(node, make(Op::kOperand, parseOperations(level + 1)));
    node.children.back().apply = findOperator(spelling);
  }
  return node;
}

Node ExpressionParser::parseSigned() {
  if (!sees("-") && !sees("+")) return parsePostfix(parsePrimary());
  const Nesting nesting(*this);
  return next().text == "-" ? make(Op::kNegate, parseSigned()) : parseSigned();
}

Node ExpressionParser::parseFiltersAndTests(Node node) {
  while (sees("|") || sees("is")) {
    node = next().text == "|" ? parseFilter(std::move(node)) : parseTest(std::move(node));
  }
  return node;
}

Node ExpressionParser::parseFilter(Node input) {
  Node filter = make(Op::kFilter, std::move(input));
  filter.name = expect(TokenKind::kName, "a filter");
  if (accept("(")) parseArguments(filter);
  return filter;
}

Node ExpressionParser::parseTest(Node subject) {
  const bool negated = accept("not");
  Node test = make(Op::kTest, std::move(subject));
  test.name = expect(TokenKind::kName, "a test");
  // One argument needs no brackets: `x is sameas false`.
  const bool seesPunctuation = peek().kind == TokenKind::kSymbol || peek().kind == TokenKind::kTagEnd;
  const bool seesKeyword = sees("and") || sees("or") || sees("else") || sees("if");
  if (accept("(")) {
    parseArguments(test);
  } else if (sees("[") || sees("{") || !(seesPunctuation || seesKeyword)) {
    adopt(test, parsePostfix(parsePrimary()));
  }
  return negated ? make(Op::kNot, std::move(test)) : std::move(test);
}

Node ExpressionParser::parsePostfix(Node node) {
  while (true) {
    if (accept("[")) {
      node = parseSubscript(std::move(node));
    } else if (accept("(")) {
      node = make(Op::kCall, std::move(node));
      parseArguments(node);
    } else if (!accept(".")) {
      return node;
    } else if (peek().kind == TokenKind::kInteger) {
      node = make(Op::kItem, std::move(node), parseNumber());
    } else {
      node = make(Op::kAttribute, std::move(node));
      node.name = expect(TokenKind::kName, "an attribute");
    }
  }
}

Node ExpressionParser::parseSubscript(Node value) {
  const auto parseBound = [&] { return sees(":") || sees("]") ? constant(nullptr) : parseExpression(); };
  Node node = make(Op::kItem, std::move(value), parseBound());
  if (accept(":")) {
    node.op = Op::kSlice;
    adopt(node, parseBound());
    adopt(node, accept(":") ? parseBound() : constant(nullptr));
  }
  expect("]");
  return node;
}

void ExpressionParser::parseArguments(Node& call) {
  parseUntil(")", [&] {
    if (sees("*") || sees("**")) {
      const std::string& stars = next().text;
      adopt(call, named(stars, make(Op::kSpread, parseExpression())));
    } else if (peek().kind == TokenKind::kName && sees("=", 1)) {
      const std::string& name = next().text;
      next();
      adopt(call, named(name, make(Op::kNamed, parseExpression())));
    } else {
      adopt(call, parseExpression());
    }
  });
}

Node ExpressionParser::parsePrimary() {
  if (peek().kind == TokenKind::kName) return parseWord();
  if (peek().kind == TokenKind::kInteger || peek().kind == TokenKind::kFloat) return parseNumber();
  if (peek().kind != TokenKind::kString) return parseBrackets();
  Text text;
  while (peek().kind == TokenKind::kString) text.append(next().text);
  return constant(std::move(text));
}

Node ExpressionParser::parseBrackets() {
  if (accept("(")) {
    Node node = sees(")") ? make(Op::kTuple) : parseTuple();
    expect(")");
    return node;
  }
  if (!sees("[") && !sees("{")) failOnToken("an expression");
  const bool isDict = next().text == "{";
  Node node = make(isDict ? Op::kDict : Op::kList);
  parseUntil(isDict ? "}" : "]", [&] {
    adopt(node, parseExpression());
    if (!isDict) return;
    expect(":");
    adopt(node, parseExpression());
  });
  return node;
}

Node ExpressionParser::parseWord() {
  const std::string& word = next().text;
  if (word == "true" || word == "True") return constant(true);
  if (word == "false" || word == "False") return constant(false);
  if (word == "none" || word == "None") return constant(nullptr);
  return named(word, make(Op::kName));
}

Node ExpressionParser::parseNumber() {
  const Token& token = next();
  if (token.kind == TokenKind::kFloat) {
    if (const auto number = parseFloat(token.text)) return constant(*number);
  } else if (const auto integer = parseInteger(token.text, baseOf(token.text))) {
    return constant(*integer);
  }
  failOnSyntax(token.line, fmt::format("'{}' is not a number of at most 64 bits", printable(token.text)));
}

}  // namespace reprise::jinja
