#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace reprise::testing {

// A parser of ours, as a function of any bytes.
struct FuzzTarget {
  std::string_view name;
  // Inputs that it takes, from the fixtures.
  std::vector<std::string> (*seeds)();
  void (*parse)(std::string_view input);

  // False where the parser refuses the input as a user's mistake. Any other exception is a finding, and passes through.
  bool accepts(std::string_view input) const;
};

std::span<const FuzzTarget> fuzzTargets();

}  // namespace reprise::testing
