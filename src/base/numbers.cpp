#include "base/numbers.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/ascii.h"
#include "base/error.h"

namespace reprise {

std::string withCommas(int64_t value) {
  std::string text = std::to_string(value);
  const size_t firstDigit = value < 0 ? 1 : 0;
  for (size_t end = text.size(); end > firstDigit + 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string formatBytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

uint64_t parseBytes(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [rest, status] = std::from_chars(text.data(), end, value, std::chars_format::fixed);
  const std::string unit = lowerCase(trimmed(std::string_view(rest, end - rest)));
  bool known = unit.empty() || unit == "b";
  int shift = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    shift += 10;
    if (unit != prefix && unit != prefix + "b" && unit != prefix + "ib") continue;
    value = std::ldexp(value, shift);
    known = true;
  }
  if (status != std::errc() || !known || !(value >= 1 && value < 0x1p62)) {
    fail(ErrorKind::kInvalidInput, "'{}' is not a size. Write it like 512M or 1.5G.", text);
  }
  return static_cast<uint64_t>(value);
}

}  // namespace reprise
