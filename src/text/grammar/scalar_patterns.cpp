#include "text/grammar/scalar_patterns.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/grammar/pattern.h"

// XGrammar's regexes for ranges of numbers. Its public headers do not declare them.
namespace xgrammar {
// NOLINTBEGIN(readability-identifier-naming)
std::string GenerateRangeRegex(std::optional<int64_t> start, std::optional<int64_t> end);
std::string GenerateFloatRangeRegex(std::optional<double> start, std::optional<double> end, bool exclusiveStart,
                                    bool exclusiveEnd);
// NOLINTEND(readability-identifier-naming)
}  // namespace xgrammar

namespace reprise {
namespace {

// Digits are bounded, so that a small model cannot stall in them.
constexpr const char* kInteger = "-{0,1}(0|[1-9][0-9]{0,18})";
constexpr const char* kFraction = "(\\.[0-9]{1,17}){0,1}([eE][+\\-]{0,1}[0-9]{1,2}){0,1}";
// A double holds every integer up to here.
constexpr double kLargest = 0x1p53 - 1;
// XGrammar writes fractions in a range with six decimals, which a double must hold too.
constexpr double kLargestFraction = 1e9;
constexpr double kLeastStep = 1e-6;
constexpr int64_t kMaxMultiples = 1'000;

std::optional<std::string> multiples(int64_t least, int64_t most, int64_t step) {
  std::string pattern;
  for (int64_t value = least + (step - least % step) % step; value <= most; value += step) {
    pattern += fmt::format("{}{}", pattern.empty() ? "" : "|", value);
  }
  return pattern.empty() ? std::nullopt : std::optional("(" + pattern + ")");
}

std::optional<std::string> integerPattern(const Json& flat, const SchemaReader& reader) {
  const std::optional<Bound> low = lowerBound(flat);
  const std::optional<Bound> high = upperBound(flat);
  const double from = !low ? -kLargest : (low->exclusive ? std::floor(low->value) + 1 : std::ceil(low->value));
  const double to = !high ? kLargest : (high->exclusive ? std::ceil(high->value) - 1 : std::floor(high->value));
  if (from > kLargest || to < -kLargest) {
    reader.cannotEnforce("a minimum or maximum beyond 2^53");
    return kInteger;
  }
  if (from > to) return std::nullopt;
  const auto least = static_cast<int64_t>(std::max(from, -kLargest));
  const auto most = static_cast<int64_t>(std::min(to, kLargest));
  if (const double step = flat.value("multipleOf", 1.0); step != 1) {
    const bool isWhole = step >= 1 && step <= kLargest && std::trunc(step) == step;
    if (isWhole && (to - from) / step <= kMaxMultiples) return multiples(least, most, static_cast<int64_t>(step));
    reader.cannotEnforce(fmt::format("multipleOf other than for a range of up to {} integers", kMaxMultiples));
  }
  if (from <= -kLargest && to >= kLargest) return kInteger;
  return translatePattern(xgrammar::GenerateRangeRegex(least, most));
}

constexpr std::string_view kDate =
    R"([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|(19|20)(0[48]|[2468][048]|[13579][26])-02-29|2000-02-29)";
constexpr std::string_view kTime = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kHost = R"([a-z0-9]+(-[a-z0-9]+)*(\.[a-z0-9]+(-[a-z0-9]+)*)*)";
constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

}  // namespace

std::optional<std::string> numberPattern(const Json& flat, bool integersOnly, const SchemaReader& reader) {
  if (integersOnly || (flat.contains("multipleOf") && reader.strict())) return integerPattern(flat, reader);
  const std::optional<Bound> low = lowerBound(flat);
  const std::optional<Bound> high = upperBound(flat);
  if (!low && !high) return std::string(kInteger) + kFraction;
  const double from = std::max(low ? low->value : -kLargest, -kLargestFraction);
  const double to = std::min(high ? high->value : kLargest, kLargestFraction);
  std::optional<std::string> integers = integerPattern(flat, reader);
  if (from > to) return integers;
  if (to - from < 2 * kLeastStep && from != to) {
    reader.cannotEnforce("a range of numbers narrower than 0.000002");
    return std::string(kInteger) + kFraction;
  }
  const bool openBelow = low && low->exclusive;
  const bool openAbove = high && high->exclusive;
  if (from == to) {
    const std::string only = fmt::format("{}", from);
    return openBelow || openAbove ? integers : literalPattern(std::u32string(only.begin(), only.end()), {});
  }
  const std::string fractions = translatePattern(xgrammar::GenerateFloatRangeRegex(from, to, openBelow, openAbove));
  return integers ? "(" + fractions + "|" + *integers + ")" : fractions;
}

std::optional<std::string_view> formatPattern(std::string_view format) {
  static const auto kPatterns = std::to_array<std::pair<std::string_view, std::string>>({
      {"date", std::string(kDate)},
      {"time", std::string(kTime)},
      {"date-time", fmt::format("({})T{}", kDate, kTime)},
      {"duration", R"(P(\d+W|\d+D|(\d+D)?T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)|\d+M(\d+D)?|\d+Y(\d+M(\d+D)?)?))"},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"},
      {"email", fmt::format(R"([\w+-]+(\.[\w+-]+)*@[a-z0-9]+(-[a-z0-9]+)*\.{})", kHost)},
      {"hostname", std::string(kHost)},
      {"ipv4", fmt::format(R"({0}(\.{0}){{3}})", kOctet)},
      {"uri", R"([a-z][a-z0-9+.-]*:([\w.~:/?@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+(#[\w.~:/?@!$&'()*+,;=-]*)?)"},
  });
  const auto* found = std::ranges::find(kPatterns, format, [](const auto& entry) { return entry.first; });
  if (found == kPatterns.end()) return std::nullopt;
  return found->second;
}

}  // namespace reprise
