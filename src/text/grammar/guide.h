#pragma once

#include <string>

#include "reprise/request.h"

namespace reprise {

// What XGrammar is given.
struct GrammarSource {
  std::string text;  // EBNF, or else a structural tag's JSON
  bool isStructuralTag = false;
};

// Throws for a guide that is malformed, beyond the limits, or cannot be enforced.
GrammarSource guideGrammar(const GuidedDecodingParams& guide);

}  // namespace reprise
