#pragma once

#include <map>
#include <string_view>

#include "text/jinja/value.h"

// What a template may call without defining it.
namespace reprise::jinja {

// A filter, a test or a method. `self` is the value that it is applied to.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using Builtins = std::map<std::string_view, Builtin>;

template <class Function>
Function lookUp(const std::map<std::string_view, Function>& table, std::string_view name) {
  Budget::spend(2);
  const auto entry = table.find(name);
  return entry != table.end() ? entry->second : nullptr;
}

// An unknown name fails only here, so that a template works as long as it does not reach one.
Value applyFilter(std::string_view name, const Value& self, const Arguments& arguments);
bool applyTest(std::string_view name, const Value& self, const Arguments& arguments);

// These give null, or an undefined value, for an unknown name.
Builtin findFilter(std::string_view name);
Builtin findSequenceFilter(std::string_view name);
Builtin findMethod(Kind kind, std::string_view name);
Value findFunction(std::string_view name);

// What Python's dict() makes of its arguments.
Entries collectEntries(const Arguments& arguments);

// What raise_exception() throws: the template works, but not with this conversation.
class Refusal : public Error {
 public:
  explicit Refusal(std::string_view reason) : Error(ErrorKind::kInvalidInput, std::string(reason)) {}
};

}  // namespace reprise::jinja
