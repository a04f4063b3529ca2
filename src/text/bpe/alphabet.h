#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace reprise {

// How a vocabulary spells text.
enum class Alphabet {
  kByteLevel,      // GPT-2's: one printable character for each byte.
  kSentencePiece,  // The text itself, with kSpaceMark for a space and "<0x0A>" for a lone byte.
};

inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

std::string spell(Alphabet alphabet, std::string_view bytes);
std::string spellLoneByte(Alphabet alphabet, uint8_t byte);

// Appends the bytes that a spelling stands for.
void appendUnspelled(Alphabet alphabet, std::string_view spelling, std::string& bytes);

// The byte that a spelling such as "<0x0A>" stands for.
std::optional<uint8_t> parseByteToken(std::string_view spelling);

}  // namespace reprise
