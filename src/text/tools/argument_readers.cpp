#include "text/tools/argument_readers.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/ascii.h"

namespace reprise {
namespace {

void appendEscaped(std::string_view text, std::string& json) {
  constexpr std::string_view kPlain = "\"\\\n\r\t";
  constexpr std::string_view kEscaped = "\"\\nrt";
  for (const char byte : text) {
    if (const size_t at = kPlain.find(byte); at != std::string_view::npos) {
      json += {'\\', kEscaped[at]};
    } else if (static_cast<uint8_t>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else if (!Markers::isMarker(byte)) {
      json += byte;
    }
  }
}

void appendString(std::string_view text, std::string& json) {
  json += '"';
  appendEscaped(text, json);
  json += '"';
}

// Templates print constants as Python does.
std::string_view inJson(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

bool isValueOf(JsonTypes types, std::string_view text) {
  if (!Json::accept(text)) return false;
  // A list or an object is never built, since a deep one would recurse and a wide one takes quadratic time.
  const size_t opening = text.find_first_of("[{\"");
  if (opening == std::string_view::npos || text[opening] == '"') return (typeOfValue(Json::parse(text)) & types) != 0;
  return ((text[opening] == '[' ? kArrayType : kObjectType) & types) != 0;
}

}  // namespace

BracketReader::BracketReader(const CallFormat& format)
    : hasRawStrings_(!format.quote.empty()), rawQuote_(format.quote) {}

bool BracketReader::push(char byte, std::string& json) {
  if (!hasRawStrings_) {
    if (!inString_) return pushUnquoted(byte, json);
    pushQuoted(byte, json);
    return false;
  }
  std::string text;
  const bool isQuote = rawQuote_.push(byte, text);
  if (inString_) {
    appendEscaped(text, json);
  } else {
    for (const char each : text) {
      if (pushUnquoted(each, json)) return true;
    }
  }
  if (isQuote) {
    inString_ = !inString_;
    json += '"';
  }
  return false;
}

void BracketReader::pushQuoted(char byte, std::string& json) {
  if (std::exchange(escaped_, false)) {
    if (byte != '\'') json += '\\';
    json += byte;
  } else if (byte == '\\') {
    escaped_ = true;
  } else if (byte == quote_) {
    inString_ = false;
    json += '"';
  } else {
    appendEscaped({&byte, 1}, json);
  }
}

bool BracketReader::pushUnquoted(char byte, std::string& json) {
  if (!hasRawStrings_ && (byte == '"' || byte == '\'')) {
    inString_ = true;
    quote_ = byte;
    json += '"';
  } else if (byte == ':' || byte == '=') {
    endWord(true, json);
    json += byte == '=' ? ": " : ":";
  } else if (byte == '{' || byte == '[') {
    ++depth_;
    json += byte;
  } else if (byte == '}' || byte == ']' || byte == ')') {
    endWord(false, json);
    json += byte == ')' ? '}' : byte;
    return --depth_ == 0;
  } else if (byte == ',' || isWhiteSpace(byte)) {
    endWord(false, json);
    json += byte;
  } else {
    appendUnmarked({&byte, 1}, word_);
  }
  return false;
}

void BracketReader::endWord(bool isKey, std::string& json) {
  if (isKey && !word_.empty()) {
    appendString(word_, json);
  } else {
    json += inJson(word_);
  }
  word_.clear();
}

bool XmlReader::push(char byte, std::string& json) {
  if (phase_ == Phase::kValue) {
    pushValue(byte, json);
    return false;
  }
  text_ += byte;
  if (phase_ == Phase::kKey) {
    if (text_.ends_with(kXmlKeyEnd)) startValue(json);
  } else if (text_.ends_with(kXmlKeyStart)) {
    text_.clear();
    phase_ = Phase::kKey;
  } else if (text_.ends_with(kXmlEnd)) {
    json += '}';
    return true;
  }
  return false;
}

void XmlReader::startValue(std::string& json) {
  text_.resize(text_.size() - std::string_view(kXmlKeyEnd).size());
  if (!std::exchange(isFirst_, false)) json += ", ";
  appendString(text_, json);
  const auto known = types_.find(text_);
  valueTypes_ = known != types_.end() ? known->second : kAnyType;
  json += valueTypes_ == kStringType ? ": \"" : ": ";
  text_.clear();
  phase_ = Phase::kValue;
}

void XmlReader::pushValue(char byte, std::string& json) {
  const bool ended = valueEnd_.push(byte, text_);
  // The line break before the closing tag is the format's.
  const size_t length = text_.size() - (text_.ends_with('\n') ? 1 : 0);
  const std::string_view value = std::string_view(text_).substr(0, length);
  if (valueTypes_ == kStringType) {
    appendEscaped(value, json);
    text_.erase(0, length);
    if (ended) json += '"';
  } else if (ended && ((valueTypes_ & kStringType) == 0 || isValueOf(valueTypes_ & ~kStringType, inJson(value)))) {
    json += inJson(value);
  } else if (ended) {
    appendString(value, json);
  }
  if (!ended) return;
  text_.clear();
  phase_ = Phase::kBetween;
}

}  // namespace reprise
