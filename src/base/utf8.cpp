#include "base/utf8.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "base/unaligned.h"

namespace reprise {
namespace {

constexpr bool isSurrogate(char32_t unit) { return unit >= 0xD800 && unit <= 0xDFFF; }
constexpr bool isLowSurrogate(char32_t unit) { return unit >= 0xDC00 && unit <= 0xDFFF; }

std::optional<std::endian> utf16Order(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE")) return std::endian::little;
  if (bytes.starts_with("\xFE\xFF")) return std::endian::big;
  // A stray zero in UTF-8 must not count, so ask for a share of the units, nearly all on one side.
  const std::string_view sample = bytes.substr(0, 4096);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < sample.size(); ++i) zeros[i % 2] += sample[i] == '\0' ? 1 : 0;
  const size_t side = zeros[1] > zeros[0] ? 1 : 0;
  const size_t lead = zeros[side] - zeros[1 - side];
  const bool opensWithAscii = sample.size() >= 4 && sample[side] == '\0' && sample[2 + side] == '\0';
  if (lead <= zeros[1 - side] || !(opensWithAscii || lead * 4 > sample.size())) return std::nullopt;
  return side == 1 ? std::endian::little : std::endian::big;
}

std::string fromUtf16(std::string_view bytes, std::endian order) {
  const size_t high = order == std::endian::little ? 1 : 0;
  std::u16string units(bytes.size() / 2, u'\0');
  for (size_t i = 0; i < units.size(); ++i) {
    const auto byte = [&](size_t side) { return static_cast<uint8_t>(bytes[2 * i + side]); };
    units[i] = static_cast<char16_t>(byte(high) << 8 | byte(1 - high));
  }
  std::string text;
  text.reserve(units.size());
  appendUtf16(text, units);
  if (bytes.size() % 2 != 0) appendUtf8(text, kReplacementCharacter);
  return text;
}

}  // namespace

int64_t countCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continuesCharacter);
}

std::string_view withoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

Utf8Char decodeUtf8(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, Utf8Char::Status::kValid};
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, Utf8Char::Status::kInvalid};
  const auto length = static_cast<size_t>(std::countl_one(lead));
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t lowest = 0x80;
  uint8_t highest = 0xBF;
  if (lead == 0xE0) lowest = 0xA0;
  if (lead == 0xF0) lowest = 0x90;
  if (lead == 0xED) highest = 0x9F;
  if (lead == 0xF4) highest = 0x8F;
  char32_t codePoint = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i, lowest = 0x80, highest = 0xBF) {
    if (i == text.size()) return {kReplacementCharacter, i, Utf8Char::Status::kIncomplete};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < lowest || byte > highest) return {kReplacementCharacter, i, Utf8Char::Status::kInvalid};
    codePoint = codePoint << 6 | (byte & 0x3FU);
  }
  return {codePoint, length, Utf8Char::Status::kValid};
}

void appendUtf8(std::string& text, char32_t codePoint) {
  if (isSurrogate(codePoint) || codePoint > 0x10FFFF) codePoint = kReplacementCharacter;
  constexpr std::array<char32_t, 4> kLeads = {0x00, 0xC0, 0xE0, 0xF0};
  int trailing = 0;
  for (const char32_t limit : {0x80U, 0x800U, 0x10000U}) trailing += codePoint >= limit ? 1 : 0;
  text += static_cast<char>(kLeads[trailing] | codePoint >> (6 * trailing));
  while (trailing-- > 0) text += static_cast<char>(0x80U | (codePoint >> (6 * trailing) & 0x3FU));
}

void appendUtf16(std::string& text, std::u16string_view units) {
  for (size_t i = 0; i < units.size(); ++i) {
    char32_t codePoint = units[i];
    if (isSurrogate(codePoint) && !isLowSurrogate(codePoint) && i + 1 < units.size() && isLowSurrogate(units[i + 1])) {
      codePoint = 0x10000 + ((codePoint & 0x3FFU) << 10 | (units[++i] & 0x3FFU));
    }
    appendUtf8(text, codePoint);
  }
}

size_t validUtf8Prefix(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    constexpr uint64_t kHighBits = 0x8080808080808080;
    if (text.size() - length >= sizeof kHighBits && (loadUnaligned<uint64_t>(&text[length]) & kHighBits) == 0) {
      length += sizeof kHighBits;
      continue;
    }
    if (static_cast<uint8_t>(text[length]) < 0x80) {
      ++length;
      continue;
    }
    const Utf8Char next = decodeUtf8(text.substr(length));
    if (next.status != Utf8Char::Status::kValid) break;
    length += next.length;
  }
  return length;
}

std::string sanitizeUtf8(std::string_view text) {
  std::string clean;
  clean.reserve(text.size());
  while (true) {
    const size_t valid = validUtf8Prefix(text);
    clean += text.substr(0, valid);
    if (valid == text.size()) return clean;
    appendUtf8(clean, kReplacementCharacter);
    text.remove_prefix(valid + decodeUtf8(text.substr(valid)).length);
  }
}

std::string decodeText(std::string bytes) {
  if (const std::optional<std::endian> order = utf16Order(bytes)) {
    bytes = fromUtf16(bytes, *order);
  } else if (validUtf8Prefix(bytes) < bytes.size()) {
    bytes = sanitizeUtf8(bytes);
  }
  bytes.erase(0, bytes.size() - withoutByteOrderMark(bytes).size());
  return bytes;
}

std::string printable(std::string_view text) {
  constexpr size_t kMaxBytes = 120;
  std::string shown;
  while (!text.empty() && shown.size() < kMaxBytes) {
    const Utf8Char next = decodeUtf8(text);
    if (next.codePoint < 0x20 || (next.codePoint >= 0x7F && next.codePoint < 0xA0)) {
      shown += fmt::format("\\x{:02x}", static_cast<uint32_t>(next.codePoint));
    } else {
      appendUtf8(shown, next.codePoint);
    }
    text.remove_prefix(next.length);
  }
  return text.empty() ? shown : shown + "...";
}

}  // namespace reprise
