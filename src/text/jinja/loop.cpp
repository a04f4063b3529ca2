#include "text/jinja/loop.h"

#include <cstdint>

namespace reprise::jinja {

Loop::Loop(const Value& sequence, Condition condition) : source_(iterate(sequence)), condition_(std::move(condition)) {}

bool Loop::advance() {
  const bool hasMore = reach(passes_ + 1);
  if (hasMore) ++passes_;
  return hasMore;
}

Value Loop::attribute(std::string_view name) {
  if (name == "index") return passes_;
  if (name == "index0") return passes_ - 1;
  if (name == "first") return passes_ == 1;
  if (name == "last") return !reach(passes_ + 1);
  if (name == "previtem") return passes_ > 1 ? source_.items()[kept_[passes_ - 2]] : Value();
  if (name == "nextitem") return reach(passes_ + 1) ? source_.items()[kept_[passes_]] : Value();
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  if (name == "cycle") {
    return makeFunction([index = passes_ - 1](const Arguments& arguments) {
      if (arguments.positional.empty()) failInTemplate("loop.cycle() needs something to cycle through");
      return arguments.positional[index % arguments.positional.size()];
    });
  }
  if (name != "length" && name != "revindex" && name != "revindex0") return {};
  reach(SIZE_MAX);
  return name == "length" ? kept_.size() : kept_.size() - passes_ + (name == "revindex" ? 1 : 0);
}

bool Loop::reach(size_t count) {
  while (kept_.size() < count && condition_ && examined_ < source_.length()) {
    const size_t index = examined_++;
    Budget::spend();
    if (!condition_(source_.items()[index])) continue;
    memory_.grow(sizeof(size_t));
    kept_.push_back(index);
  }
  return kept_.size() >= count;
}

}  // namespace reprise::jinja
