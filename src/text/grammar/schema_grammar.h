#pragma once

#include <string>

#include "formats/json.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/json_types.h"
#include "text/grammar/schema.h"
#include "text/tools/call_format.h"

// XGrammar has a converter of its own, but that lets invalid JSON into strings of bounded length, passes over keywords
// in silence, and cannot write control tokens. Both functions add rules to `ebnf`, and return an expression.
namespace reprise {

// Whatever it matches is valid under the schema. Throws, with the keyword's name, for what cannot be enforced.
std::string schemaGrammar(const Json& schema, Ebnf& ebnf, SchemaWork& work);

// For a call's arguments, from after their opening bracket. What cannot be enforced is left free.
std::string argumentsGrammar(const Json& schema, const CallFormat& format, Ebnf& ebnf, SchemaWork& work,
                             ArgumentTypes& types);

}  // namespace reprise
