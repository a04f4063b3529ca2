#include "text/jinja/scope.h"

namespace reprise::jinja {

const Value* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    const size_t index = scope->indexOf(name);
    if (index < scope->variables_.size()) return &scope->variables_[index].second;
  }
  return nullptr;
}

void Scope::set(std::string_view name, Value value) {
  const size_t index = indexOf(name);
  if (index == variables_.size()) {
    memory_.grow(sizeof(variables_[0]));
    variables_.emplace_back(name, Value());
  }
  variables_[index].second = std::move(value);
}

std::weak_ptr<const Scope*> Scope::watch() {
  if (!self_) self_ = std::make_shared<const Scope*>(this);
  return self_;
}

size_t Scope::indexOf(std::string_view name) const {
  size_t index = 0;
  while (index < variables_.size() && variables_[index].first != name) ++index;
  Budget::spend(1 + (index + 1) * (16 + name.size()) / 256);
  return index;
}

}  // namespace reprise::jinja
