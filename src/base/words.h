#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "base/numbers.h"

// Phrases for messages.
namespace reprise {

// The items, or what `name` gives of each.
template <class Items, class Name = std::identity>
std::string listed(const Items& items, std::string_view separator = ", ", Name name = {}) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) text.append(std::exchange(before, separator)).append(std::invoke(name, item));
  return text;
}

// "1 token", "2,048 tokens"
inline std::string counted(int64_t count, std::string_view noun) {
  return withCommas(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

}  // namespace reprise
