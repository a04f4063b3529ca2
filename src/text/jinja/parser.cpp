#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <map>

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/jinja/expression_parser.h"

namespace reprise::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(lex(source)) {}

  // Reads statements up to the block that starts with one of `enders`, whose name then comes next.
  Node parseBody(std::initializer_list<std::string_view> enders) {
    const Nesting nesting(*this);
    Node body = make(Op::kBody);
    while (peek().kind != TokenKind::kEnd) {
      const Token& token = next();
      if (token.kind == TokenKind::kText) {
        adopt(body, make(Op::kPrint, constant(Text(token.text))));
        continue;
      }
      const bool isBlock = token.kind == TokenKind::kBlockBegin;
      if (isBlock && std::ranges::any_of(enders, [&](std::string_view ender) { return sees(ender); })) return body;
      adopt(body, isBlock ? parseStatement() : make(Op::kPrint, parseTuple()));
      expectTagEnd();
    }
    if (enders.size() > 0) failOnToken(fmt::format("'{}'", *enders.begin()));
    return body;
  }

 private:
  void expectTagEnd() { expect(TokenKind::kTagEnd, "the end of the tag"); }
  const std::string& expectName() { return expect(TokenKind::kName, "a name"); }

  Node parseBranch(std::initializer_list<std::string_view> enders) {
    accept(":");
    expectTagEnd();
    return parseBody(enders);
  }

  Node parseBlock(std::string_view ender) {
    Node body = parseBranch({ender});
    next();
    return body;
  }

  Node parseStatement() {
    static const std::map<std::string_view, Node (Parser::*)()> kStatements{
        {"call", &Parser::parseCallBlock}, {"filter", &Parser::parseFilterBlock},
        {"for", &Parser::parseFor},        {"generation", &Parser::parseGeneration},
        {"if", &Parser::parseIf},          {"macro", &Parser::parseMacro},
        {"set", &Parser::parseSet},        {"with", &Parser::parseWith},
    };
    const int line = peek().line;
    const std::string& name = expectName();
    if (name == "break" || name == "continue") {
      if (!inLoop_) failOnSyntax(line, fmt::format("'{}' is outside a loop", name));
      return make(name == "break" ? Op::kBreak : Op::kContinue);
    }
    const auto statement = kStatements.find(name);
    if (statement == kStatements.end())
      failOnSyntax(line, fmt::format("'{}' is out of place or not supported", printable(name)));
    Node node = (this->*statement->second)();
    node.line = line;
    return node;
  }

  Node parseIf() {
    Node node = make(Op::kIf);
    do {
      adopt(node, parseTuple(false));
      adopt(node, parseBranch({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (next().text == "else") {
      adopt(node, constant(true));
      adopt(node, parseBlock("endif"));
    }
    return node;
  }

  Node parseFor() {
    Node loop = make(Op::kFor, parseTarget());
    expect("in");
    adopt(loop, parseTuple(false));
    adopt(loop, accept("if") ? parseExpression() : constant(true));
    const bool wasInLoop = std::exchange(inLoop_, true);
    adopt(loop, parseBranch({"endfor", "else"}));
    inLoop_ = wasInLoop;
    adopt(loop, next().text == "else" ? parseBlock("endfor") : make(Op::kBody));
    return loop;
  }

  // A name, a namespace's attribute, or a tuple of those.
  Node parseTarget() {
    const Nesting nesting(*this);
    Node tuple = make(Op::kTuple);
    do {
      Node target = parseSingleTarget();
      if (tuple.children.empty() && !sees(",")) return target;
      adopt(tuple, std::move(target));
    } while (accept(",") && !sees(")") && !sees("=") && !sees("in"));
    return tuple;
  }

  Node parseSingleTarget() {
    if (accept("(")) {
      Node target = parseTarget();
      expect(")");
      return target;
    }
    Node variable = named(expectName(), make(Op::kName));
    return accept(".") ? named(expectName(), make(Op::kAttribute, std::move(variable))) : std::move(variable);
  }

  Node parseSet() {
    Node set = make(Op::kSet, parseTarget());
    adopt(set, accept("=") ? parseTuple() : parseCapture("endset", accept("|")));
    return set;
  }

  Node parseFilterBlock() { return make(Op::kPrint, parseCapture("endfilter", true)); }

  // A block's output, passed through the filters that its opening tag names.
  Node parseCapture(std::string_view ender, bool filtered) {
    std::vector<Node> filters;
    for (; filtered; filtered = accept("|")) filters.push_back(parseFilter(constant({})));
    Node value = make(Op::kCapture, parseDetachedBlock(ender));
    for (Node& filter : filters) {
      adopt(filter, std::move(value));
      std::swap(filter.children.front(), filter.children.back());
      filter.children.pop_back();
      value = std::move(filter);
    }
    return value;
  }

  // A block that runs as part of an expression, and so cannot leave the loop around it.
  Node parseDetachedBlock(std::string_view ender) {
    const bool wasInLoop = std::exchange(inLoop_, false);
    Node body = parseBlock(ender);
    inLoop_ = wasInLoop;
    return body;
  }

  Node parseWith() {
    Node node = make(Op::kWith);
    while (peek().kind != TokenKind::kTagEnd) {
      if (!node.children.empty()) expect(",");
      adopt(node, parseTarget());
      expect("=");
      adopt(node, parseExpression());
    }
    adopt(node, parseBlock("endwith"));
    return node;
  }

  // It marks the assistant's text for training. Here it only opens a scope, as it does in `transformers`.
  Node parseGeneration() { return make(Op::kWith, parseBlock("endgeneration")); }

  Node parseParameters() {
    Node macro = make(Op::kMacro);
    if (!accept("(")) return macro;
    parseUntil(")", [&] {
      const std::string& name = expectName();
      adopt(macro, named(name, make(Op::kNamed, accept("=") ? parseExpression() : constant({}))));
    });
    return macro;
  }

  Node parseMacro() {
    Node variable = named(expectName(), make(Op::kName));
    Node macro = parseParameters();
    adopt(macro, parseDetachedBlock("endmacro"));
    return make(Op::kSet, std::move(variable), std::move(macro));
  }

  Node parseCallBlock() {
    Node caller = parseParameters();
    Node call = parseExpression();
    if (call.op != Op::kCall) failOnSyntax(call.line, "a call block must call a macro");
    adopt(caller, parseDetachedBlock("endcall"));
    adopt(call, named("caller", make(Op::kNamed, std::move(caller))));
    return make(Op::kPrint, std::move(call));
  }

  bool inLoop_ = false;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail(ErrorKind::kCapacity, "it is longer than {}", formatBytes(kMaxSourceBytes));
  return Parser(source).parseBody({});
}

}  // namespace reprise::jinja
