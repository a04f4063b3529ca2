#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace reprise::jinja {

// The variables of a template, a macro call or one pass of a loop. Names must outlive it.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  const Value* find(std::string_view name) const;
  void set(std::string_view name, Value value);

  // For a macro, which may be kept in a namespace after its scope has ended.
  std::weak_ptr<const Scope*> watch();

 private:
  size_t indexOf(std::string_view name) const;

  const Scope* parent_;
  std::vector<std::pair<std::string_view, Value>> variables_;
  std::shared_ptr<const Scope*> self_;
  Budget::Memory memory_;
};

}  // namespace reprise::jinja
