#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/json.h"
#include "text/grammar/schema.h"

namespace reprise {

// A regex in XGrammar's syntax for the numbers that a flat schema allows, or nothing where there are none.
std::optional<std::string> numberPattern(const Json& flat, bool integersOnly, const SchemaReader& reader);

// A pattern, as a schema would give it, for a string's `format`. An unknown one is only an annotation.
std::optional<std::string_view> formatPattern(std::string_view format);

}  // namespace reprise
