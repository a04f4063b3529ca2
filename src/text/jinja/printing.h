#pragma once

#include "text/jinja/value.h"

namespace reprise::jinja {

// Python's str(), except that an undefined value prints as nothing.
void print(Text& out, const Value& value);
// The same as a string value, which is the value itself if it is one.
Value toString(const Value& value);
// Python's repr().
Text represent(const Value& value);
Text join(const Items& items, const Text& separator);

// The options of Python's json.dumps.
struct JsonStyle {
  bool asciiOnly = false;
  bool sortKeys = false;
  Value indent;  // a string, or undefined for one line
  Value itemSeparator;
  Value keySeparator;
};

Text toJson(const Value& value, const JsonStyle& style);

}  // namespace reprise::jinja
