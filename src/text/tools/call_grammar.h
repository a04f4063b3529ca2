#pragma once

#include <span>

#include "formats/json.h"
#include "reprise/tools.h"
#include "text/grammar/guide.h"
#include "text/tools/call_format.h"
#include "text/tools/call_reader.h"

namespace reprise {

// Throws for tools that no call could name, for too many, and for a choice that is not among them.
void checkTools(std::span<const Tool> tools, const ToolChoice& choice);

// The tool's schema. One without parameters takes an empty object.
Json parametersOf(const Tool& tool);

struct CallGrammar {
  GrammarSource source;
  CallableTools tools;
};

// For an answer under this choice. Without `withText` it is only calls. `format` has its markers.
CallGrammar callGrammar(std::span<const Tool> tools, const ToolChoice& choice, bool withText, const CallFormat& format,
                        const Markers& markers);

}  // namespace reprise
