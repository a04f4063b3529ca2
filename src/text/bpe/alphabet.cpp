#include "text/bpe/alphabet.h"

#include <fmt/core.h>

#include <array>

#include "base/numbers.h"
#include "base/utf8.h"

namespace reprise {
namespace {

// Visible Latin-1 characters stand for themselves. The other 68 bytes take the code points from U+0100, in order.
constexpr std::array<char32_t, 256> kLetterOfByte = [] {
  std::array<char32_t, 256> letters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < letters.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = visible ? byte : spare++;
  }
  return letters;
}();

constexpr std::array<int16_t, 256 + 68> kByteOfLetter = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (size_t byte = 0; byte < kLetterOfByte.size(); ++byte) bytes[kLetterOfByte[byte]] = static_cast<int16_t>(byte);
  return bytes;
}();

void appendByteLevel(std::string_view spelling, std::string& bytes) {
  const size_t start = bytes.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const Utf8Char letter = decodeUtf8(rest);
    if (letter.codePoint >= kByteOfLetter.size() || kByteOfLetter[letter.codePoint] < 0) {
      // A spelling from outside the alphabet stands for itself.
      bytes.resize(start);
      bytes += spelling;
      return;
    }
    bytes += static_cast<char>(kByteOfLetter[letter.codePoint]);
    rest.remove_prefix(letter.length);
  }
}

void appendSentencePiece(std::string_view spelling, std::string& bytes) {
  if (const std::optional<uint8_t> byte = parseByteToken(spelling)) {
    bytes += static_cast<char>(*byte);
    return;
  }
  while (!spelling.empty()) {
    const bool isSpace = spelling.starts_with(kSpaceMark);
    bytes += isSpace ? ' ' : spelling[0];
    spelling.remove_prefix(isSpace ? kSpaceMark.size() : 1);
  }
}

}  // namespace

std::string spell(Alphabet alphabet, std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    if (alphabet == Alphabet::kByteLevel) {
      appendUtf8(spelling, kLetterOfByte[static_cast<uint8_t>(byte)]);
    } else {
      spelling += byte == ' ' ? kSpaceMark : std::string_view(&byte, 1);
    }
  }
  return spelling;
}

std::string spellLoneByte(Alphabet alphabet, uint8_t byte) {
  if (alphabet == Alphabet::kSentencePiece) return fmt::format("<0x{:02X}>", byte);
  return spell(alphabet, std::string(1, static_cast<char>(byte)));
}

void appendUnspelled(Alphabet alphabet, std::string_view spelling, std::string& bytes) {
  if (alphabet == Alphabet::kByteLevel) {
    appendByteLevel(spelling, bytes);
  } else {
    appendSentencePiece(spelling, bytes);
  }
}

std::optional<uint8_t> parseByteToken(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  return parseAll<uint8_t>(spelling.substr(3, 2), 16);
}

}  // namespace reprise
