#include "formats/json_shape.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/utf8.h"

namespace reprise {
namespace {

size_t closingQuote(std::string_view text, size_t opening) {
  for (size_t at = opening; (at = text.find('"', at + 1)) != std::string_view::npos;) {
    const size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  return text.size();
}

}  // namespace

JsonShape shapeOfJson(std::string_view text, const JsonShape& most, std::string_view listKey) {
  text = withoutByteOrderMark(text);
  JsonShape shape{.values = 1, .depth = 0, .items = 0};
  size_t depth = 0;
  size_t listDepth = 0;  // while that list is open
  std::string_view lastString;
  char last = '\0';
  for (size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (isWhiteSpace(next)) continue;
    const bool opens = next == '[' || next == '{';
    const bool closes = next == ']' || next == '}';
    if (depth == 0 && (!opens || last != '\0')) break;
    if (next == '"') {
      lastString = text.substr(at + 1, closingQuote(text, at) - at - 1);
      at += lastString.size() + 1;
    }
    // Each further value follows a comma or an opening bracket.
    if (next == ',' || (!closes && (last == '[' || last == '{'))) {
      ++shape.values;
      if (depth == listDepth) ++shape.items;
    }
    if (next == '[' && (depth == 0 || (depth == 1 && last == ':' && lastString == listKey))) listDepth = depth + 1;
    if (opens) shape.depth = std::max(shape.depth, ++depth);
    if (closes && depth-- == listDepth) listDepth = 0;
    if (shape.values > most.values || shape.depth > most.depth || shape.items > most.items) break;
    last = next;
  }
  return shape;
}

}  // namespace reprise
