#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace reprise::jinja {

// A `for` loop's position, and its `loop` variable. As in Jinja, an item meets the loop's condition only when it is
// needed, so the condition sees what earlier passes have changed.
class Loop final : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;
  Loop(const Value& sequence, Condition condition);

  bool advance();
  const Value& item() const { return source_.items()[kept_[passes_ - 1]]; }
  bool hasRun() const { return passes_ > 0; }
  // Drops the condition, whose scope is about to end.
  void finish() { condition_ = nullptr; }

  std::string_view typeName() const override { return "loop"; }
  Value attribute(std::string_view name) override;
  int depth() const override { return source_.depth(); }

 private:
  // Looks ahead until this many items have met the condition, and tells whether there are so many.
  bool reach(size_t count);

  Value source_;
  Condition condition_;
  std::vector<size_t> kept_;  // indices into the source
  size_t examined_ = 0;
  size_t passes_ = 0;
  Budget::Memory memory_{sizeof(Loop)};
};

}  // namespace reprise::jinja
