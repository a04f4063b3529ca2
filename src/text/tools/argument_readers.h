#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "text/delimiter.h"
#include "text/grammar/json_types.h"
#include "text/tools/call_format.h"

// Both readers turn a call's arguments into JSON, byte by byte. They start after the object's opening bracket, and
// `push` returns true once it has written the closing one.
namespace reprise {

// For JSON, Python and Gemma, which differ in their quotes, their keys and a few words.
class BracketReader {
 public:
  explicit BracketReader(const CallFormat& format);

  bool push(char byte, std::string& json);

 private:
  void pushQuoted(char byte, std::string& json);
  bool pushUnquoted(char byte, std::string& json);
  void endWord(bool isKey, std::string& json);

  bool hasRawStrings_;
  Delimiter rawQuote_;
  bool inString_ = false;
  char quote_ = '"';
  bool escaped_ = false;
  std::string word_;  // a number, a constant or a key without quotes
  int64_t depth_ = 1;
};

// XML does not say which values are strings, so that is taken from the schema.
class XmlReader {
 public:
  explicit XmlReader(ArgumentTypes types) : types_(std::move(types)) {}

  bool push(char byte, std::string& json);

 private:
  enum class Phase : uint8_t { kBetween, kKey, kValue };

  void startValue(std::string& json);
  void pushValue(char byte, std::string& json);

  ArgumentTypes types_;
  Phase phase_ = Phase::kBetween;
  Delimiter valueEnd_{kXmlValueEnd};
  std::string text_;
  JsonTypes valueTypes_ = kAnyType;
  bool isFirst_ = true;
};

}  // namespace reprise
