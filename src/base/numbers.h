#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace reprise {

template <class T>
constexpr T ceilDiv(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T roundUp(T value, std::type_identity_t<T> multiple) {
  return ceilDiv(value, multiple) * multiple;
}

// The number that the whole text spells, if the type holds it.
template <class Number, class... Base>
std::optional<Number> parseAll(std::string_view digits, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(number) : std::nullopt;
}

// "9,120"
std::string withCommas(int64_t value);

// "134 bytes", "1.5 GiB"
std::string formatBytes(uint64_t bytes);

// Reads "512M", "1.5GiB", "2 gb" or a plain count of bytes. Every unit is a power of 1,024.
uint64_t parseBytes(std::string_view text);

}  // namespace reprise
