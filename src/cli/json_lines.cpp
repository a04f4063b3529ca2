#include "cli/json_lines.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/ascii.h"
#include "formats/json_field.h"
#include "reprise/error.h"

namespace reprise::cli {

std::vector<Line> filledLines(std::string_view text, size_t most) {
  std::vector<Line> lines;
  for (size_t number = 1; !text.empty() && lines.size() < most; ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (!trimmed(line).empty()) lines.push_back({line, number});
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return lines;
}

Json tryParseJson(std::string_view text) {
  try {
    return parseJson(text, "");
  } catch (const Error&) {
    return nullptr;
  }
}

std::string toJsonLine(const Json& value) { return JsonField(value).dump(); }

}  // namespace reprise::cli
