// What Jinja calls tests: `value is name`.
#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace reprise::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

template <Kind kKind>
Value isKind(Self self, Args /*arguments*/) {
  return self.is(kKind);
}

// Jinja's undefined value has a length and can be looped over.
bool isIterable(Self self) {
  return self.is(Kind::kUndefined) || self.is(Kind::kString) || self.is(Kind::kList) || self.is(Kind::kDict);
}

Value isSequence(Self self, Args /*arguments*/) {
  if (!self.is(Kind::kList)) return isIterable(self);
  return self.listKind() == ListKind::kList || self.listKind() == ListKind::kTuple;
}

Value askAsString(Self self, std::string_view method) { return findMethod(Kind::kString, method)(toString(self), {}); }

BinaryOperator findComparison(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kSpellings{
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="},
  };
  const auto spelling = kSpellings.find(name);
  return findOperator(spelling != kSpellings.end() ? spelling->second : name);
}

}  // namespace

bool applyTest(std::string_view name, const Value& self, const Arguments& arguments) {
  static const Builtins kTests{
      {"boolean", isKind<Kind::kBool>},
      {"callable", [](Self v, Args) -> Value { return v.is(Kind::kUndefined) || v.typeName() == "function"; }},
      {"defined", [](Self v, Args) -> Value { return !v.is(Kind::kUndefined); }},
      {"divisibleby", [](Self v, Args a) -> Value { return equal(modulo(v, a.require(0, "num")), 0); }},
      {"escaped", [](Self v, Args) -> Value { return v.isMarkup(); }},
      {"even", [](Self v, Args) -> Value { return equal(modulo(v, 2), 0); }},
      {"false", [](Self v, Args) -> Value { return v.isSameAs(false); }},
      {"filter", [](Self v, Args) -> Value { return findFilter(v.view()) != nullptr; }},
      {"float", isKind<Kind::kFloat>},
      {"integer", isKind<Kind::kInteger>},
      {"iterable", [](Self v, Args) -> Value { return isIterable(v); }},
      {"lower", [](Self v, Args) { return askAsString(v, "islower"); }},
      {"mapping", isKind<Kind::kDict>},
      {"none", isKind<Kind::kNone>},
      {"number", [](Self v, Args) -> Value { return v.isNumber(); }},
      {"odd", [](Self v, Args) -> Value { return equal(modulo(v, 2), 1); }},
      {"sameas", [](Self v, Args a) -> Value { return v.isSameAs(a.require(0, "other")); }},
      {"sequence", isSequence},
      {"string", isKind<Kind::kString>},
      {"true", [](Self v, Args) -> Value { return v.isSameAs(true); }},
      {"undefined", isKind<Kind::kUndefined>},
      {"upper", [](Self v, Args) { return askAsString(v, "isupper"); }},
  };
  if (const Builtin test = lookUp(kTests, name)) return test(self, arguments).isTrue();
  if (const BinaryOperator compare = findComparison(name)) return compare(self, arguments.require(0, "other")).isTrue();
  fail(ErrorKind::kUnsupported, "the test '{}' is not supported", printable(name));
}

}  // namespace reprise::jinja
