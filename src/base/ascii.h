#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/numbers.h"

namespace reprise {

// Of A to Z only, whatever the locale.
inline std::string lowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

constexpr bool isWhiteSpace(char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

// A % that two hexadecimal digits do not follow stays as it is.
inline std::string percentDecoded(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto byte = text[0] == '%' && text.size() > 2 ? parseAll<uint8_t>(text.substr(1, 2), 16) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[0];
    text.remove_prefix(byte ? 3 : 1);
  }
  return plain;
}

}  // namespace reprise
