#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

namespace reprise::testing {

// The names of the tiny models in tests/fixtures/models, so that a new family is tested without being listed.
inline std::vector<std::string> tinyFamilies() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(REPRISE_FIXTURES "/models")) {
    if (exists(entry.path() / "config.json")) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace reprise::testing
