#include "text/jinja/interpreter.h"

#include <algorithm>
#include <span>

#include "text/jinja/builtins.h"
#include "text/jinja/loop.h"
#include "text/jinja/printing.h"
#include "text/jinja/scope.h"

namespace reprise::jinja {
namespace {

// The one value that a template can change.
class Namespace final : public Object {
 public:
  std::string_view typeName() const override { return "namespace"; }

  Value attribute(std::string_view name) override {
    const Value* value = findNamedEntry(entries_, name);
    return value != nullptr ? *value : Value();
  }

  void set(const Value& name, Value value) {
    const size_t before = entries_.size();
    setEntry(entries_, name, std::move(value));
    memory_.grow((entries_.size() - before) * sizeof(entries_[0]));
  }

  void clear() { entries_.clear(); }

 private:
  Entries entries_;
  Budget::Memory memory_{2 * sizeof(Namespace)};
};

enum class Flow { kNext, kBreak, kContinue };

std::span<const Node> afterFirst(const Node& node) { return std::span(node.children).subspan(1); }

Value namedIfUndefined(Value value, std::string_view name) {
  return value.is(Kind::kUndefined) ? Value::undefined(name) : std::move(value);
}

class Interpreter {
 public:
  Interpreter() = default;
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  // Namespaces can hold each other, in rings or in chains too long to free by recursion.
  ~Interpreter() {
    for (const auto& space : namespaces_) space->clear();
  }

  int line() const { return line_; }

  Text run(const Node& body, const Entries& variables) {
    Scope scope(nullptr);
    scope.set("namespace", makeFunction([this](const Arguments& arguments) { return makeNamespace(arguments); }));
    for (const auto& [name, value] : variables) scope.set(name.view(), value);
    return capture(body, scope);
  }

 private:
  Value makeNamespace(const Arguments& arguments) {
    const auto space = namespaces_.emplace_back(std::make_shared<Namespace>());
    for (const auto& [name, value] : collectEntries(arguments)) space->set(name, value);
    return {space};
  }

  Text capture(const Node& body, const Scope& parent) {
    Scope scope(&parent);
    Text out;
    execute(body, scope, out);
    return out;
  }

  Flow execute(const Node& node, Scope& scope, Text& out) {
    const Budget::Frame frame;
    line_ = node.line;
    switch (node.op) {
      case Op::kPrint:
        print(out, evaluate(node[0], scope));
        return Flow::kNext;
      case Op::kSet:
        assign(node[0], evaluate(node[1], scope), scope);
        return Flow::kNext;
      case Op::kIf:
        return executeIf(node, scope, out);
      case Op::kFor:
        return executeFor(node, scope, out);
      case Op::kWith:
        return executeWith(node, scope, out);
      case Op::kBreak:
        return Flow::kBreak;
      case Op::kContinue:
        return Flow::kContinue;
      default:
        return executeBody(node, scope, out);
    }
  }

  Flow executeBody(const Node& body, Scope& scope, Text& out) {
    for (const Node& statement : body.children) {
      if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow executeIf(const Node& node, Scope& scope, Text& out) {
    for (size_t i = 0; i < node.children.size(); i += 2) {
      if (evaluate(node[i], scope).isTrue()) return executeBody(node[i + 1], scope, out);
    }
    return Flow::kNext;
  }

  Flow executeFor(const Node& node, Scope& scope, Text& out) {
    const auto loop = std::make_shared<Loop>(evaluate(node[1], scope), [&](const Value& item) {
      if (node[2].op == Op::kConstant) return node[2].constant.isTrue();
      Scope inner(&scope);
      assign(node[0], item, inner);
      return evaluate(node[2], inner).isTrue();
    });
    while (loop->advance()) {
      Scope pass(&scope);
      pass.set("loop", {loop});
      assign(node[0], loop->item(), pass);
      if (execute(node[3], pass, out) == Flow::kBreak) break;
    }
    loop->finish();
    Scope otherwise(&scope);
    return loop->hasRun() ? Flow::kNext : executeBody(node[4], otherwise, out);
  }

  Flow executeWith(const Node& node, Scope& scope, Text& out) {
    Scope inner(&scope);
    for (size_t i = 0; i + 1 < node.children.size(); i += 2) assign(node[i], evaluate(node[i + 1], scope), inner);
    return executeBody(node.children.back(), inner, out);
  }

  void assign(const Node& target, Value value, Scope& scope) {
    if (target.op == Op::kName) return scope.set(target.name, std::move(value));
    if (target.op == Op::kAttribute) {
      const Value owner = evaluate(target[0], scope);
      auto* space = owner.is(Kind::kObject) ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
      if (space == nullptr) owner.failOnKind("a namespace");
      return space->set(Text(target.name), std::move(value));
    }
    const Value list = iterate(value);
    if (list.length() != target.children.size()) {
      failInTemplate("{} values cannot be unpacked into {} names", list.length(), target.children.size());
    }
    for (size_t i = 0; i < list.length(); ++i) assign(target[i], list.items()[i], scope);
  }

  Value evaluate(const Node& node, Scope& scope) {
    const Budget::Frame frame;
    line_ = node.line;
    switch (node.op) {
      case Op::kName:
        return lookUpName(node.name, scope);
      case Op::kList:
      case Op::kTuple:
        return {evaluateAll(node, scope), node.op == Op::kList ? ListKind::kList : ListKind::kTuple};
      case Op::kDict:
        return evaluateDict(node, scope);
      case Op::kAttribute:
        return namedIfUndefined(getAttribute(evaluate(node[0], scope), node.name), node.name);
      case Op::kItem:
      case Op::kSlice:
        return evaluateSubscript(node, scope);
      case Op::kCall:
      case Op::kFilter:
      case Op::kTest:
        return evaluateCall(node, scope);
      case Op::kNot:
        return !evaluate(node[0], scope).isTrue();
      case Op::kNegate:
        return negate(evaluate(node[0], scope));
      case Op::kAnd:
      case Op::kOr:
        return evaluateLogic(node, scope);
      case Op::kOperations:
        return evaluateOperations(node, scope);
      case Op::kComparisons:
        return evaluateComparisons(node, scope);
      case Op::kConditional:
        return evaluate(node[evaluate(node[1], scope).isTrue() ? 0 : 2], scope);
      case Op::kCapture:
        return capture(node[0], scope);
      case Op::kMacro:
        return makeMacro(node, scope);
      default:
        return node.constant;
    }
  }

  static Value lookUpName(std::string_view name, const Scope& scope) {
    const Value* value = scope.find(name);
    return value != nullptr ? *value : findFunction(name);
  }

  Items evaluateAll(const Node& node, Scope& scope) {
    const Budget::Memory memory(node.children.size() * sizeof(Value));
    Items values;
    values.reserve(node.children.size());
    for (const Node& child : node.children) values.push_back(evaluate(child, scope));
    return values;
  }

  Value evaluateDict(const Node& node, Scope& scope) {
    const Items parts = evaluateAll(node, scope);
    Entries entries;
    for (size_t i = 0; i < parts.size(); i += 2) setEntry(entries, parts[i], parts[i + 1]);
    return entries;
  }

  Value evaluateSubscript(const Node& node, Scope& scope) {
    const Items parts = evaluateAll(node, scope);
    if (node.op == Op::kSlice) return getSlice(parts[0], parts[1], parts[2], parts[3]);
    const Value& literalKey = node[1].constant;
    return namedIfUndefined(getItem(parts[0], parts[1]), literalKey.is(Kind::kString) ? literalKey.view() : "");
  }

  Value evaluateLogic(const Node& node, Scope& scope) {
    Value left = evaluate(node[0], scope);
    return left.isTrue() == (node.op == Op::kOr) ? std::move(left) : evaluate(node[1], scope);
  }

  Value evaluateOperations(const Node& node, Scope& scope) {
    Value result = evaluate(node[0], scope);
    for (const Node& operand : afterFirst(node)) result = operand.apply(result, evaluate(operand[0], scope));
    return result;
  }

  bool evaluateComparisons(const Node& node, Scope& scope) {
    Value left = evaluate(node[0], scope);
    for (const Node& operand : afterFirst(node)) {
      Value right = evaluate(operand[0], scope);
      if (!operand.apply(left, right).isTrue()) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluateCall(const Node& node, Scope& scope) {
    const Value subject = evaluate(node[0], scope);
    Arguments arguments;
    for (const Node& argument : afterFirst(node)) addArgument(argument, scope, arguments);
    if (node.op == Op::kFilter) return applyFilter(node.name, subject, arguments);
    if (node.op == Op::kTest) return applyTest(node.name, subject, arguments);
    return subject.object().call(arguments);
  }

  void addArgument(const Node& node, Scope& scope, Arguments& arguments) {
    if (node.op == Op::kNamed) return arguments.add(Text(node.name), evaluate(node[0], scope));
    if (node.op != Op::kSpread) return arguments.add({}, evaluate(node, scope));
    const Value spread = evaluate(node[0], scope);
    if (node.name == "**") {
      for (const auto& [name, value] : spread.entries()) arguments.add(toString(name), value);
    } else {
      const Value list = iterate(spread);
      for (const Value& item : list.items()) arguments.add({}, item);
    }
  }

  Value makeMacro(const Node& macro, Scope& scope) {
    return makeFunction([this, &macro, home = scope.watch()](const Arguments& arguments) -> Value {
      if (home.expired()) failInTemplate("a macro is called after the block that defines it has ended");
      Scope parameters(*home.lock());
      bind(macro, arguments, parameters);
      const int callersLine = line_;
      Text result = capture(macro.children.back(), parameters);
      line_ = callersLine;
      return result;
    });
  }

  void bind(const Node& macro, const Arguments& arguments, Scope& scope) {
    const std::span parameters(macro.children.data(), macro.children.size() - 1);
    Entries unclaimed;
    for (const auto& [name, value] : arguments.named) {
      Budget::spend(parameters.size());
      if (name.view() == "caller") {
        scope.set("caller", value);
      } else if (std::ranges::find(parameters, name.view(), &Node::name) == parameters.end()) {
        setEntry(unclaimed, name, value);
      }
    }
    scope.set("varargs", {arguments.without(parameters.size()).positional, ListKind::kTuple});
    scope.set("kwargs", std::move(unclaimed));
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Value* given = arguments.find(i, parameters[i].name);
      scope.set(parameters[i].name, given != nullptr ? *given : evaluate(parameters[i][0], scope));
    }
  }

  std::vector<std::shared_ptr<Namespace>> namespaces_;
  int line_ = 1;
};

}  // namespace

Output render(const Node& body, const Entries& variables, uint64_t maxSteps) {
  Budget budget(maxSteps);
  Interpreter interpreter;
  try {
    const Text text = interpreter.run(body, variables);
    return {std::string(text.view()), text.fromRequest()};
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    fail(error.kind(), "line {}: {}", interpreter.line(), error.what());
  }
}

}  // namespace reprise::jinja
