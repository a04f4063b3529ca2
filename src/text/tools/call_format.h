#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "text/markers.h"

namespace reprise {

// How a call's arguments are written.
enum class Notation : uint8_t {
  kJson,    // {"city": "Oslo", "days": 2}
  kPython,  // (city='Oslo', days=2)
  kGemma,   // {city:<|"|>Oslo<|"|>,days:2}
  kXml,     // <parameter=city>\nOslo\n</parameter>\n
};

inline constexpr const char* kGemmaQuote = "<|\"|>";
inline constexpr const char* kXmlKeyStart = "<parameter=";
inline constexpr const char* kXmlKeyEnd = ">\n";
inline constexpr const char* kXmlValueEnd = "</parameter>";
inline constexpr const char* kXmlEnd = "</function>";
// In a format's pieces, this stands for a letter or digit of an id that the model makes up.
inline constexpr char kIdCharacter = '\1';

// A family's calls, exactly as its template writes them, so that a call reads the same once it is history:
//   trigger beforeName NAME afterName ARGUMENTS afterArguments {beforeNextName NAME ... afterArguments} close
struct CallFormat {
  Notation notation = Notation::kJson;
  std::string trigger;
  std::string beforeName;
  std::string afterName;  // includes the bracket that opens the arguments
  std::string afterArguments;
  std::string beforeNextName;  // empty where a turn has only one call
  std::string close;
  std::string quote;       // around strings, for kGemma
  std::string endOfTurn;   // a token that follows the calls in place of an end token
  bool untrained = false;  // the model knows the format only from its prompt
  bool onlyAtStart = false;
  bool trimsText = false;  // the template puts white space of its own between the text and the calls
  bool shortIds = false;   // the template takes only ids of nine letters and digits
};

std::span<const CallFormat> familyCallFormats();
// For templates that know no tools.
const CallFormat& genericCallFormat();
const CallFormat& pythonCallFormat();

// The format as it stands in this vocabulary's answers. Its control tokens are added to `markers`.
CallFormat withMarkers(CallFormat format, const Tokenizer& tokenizer, Markers& markers);

}  // namespace reprise
