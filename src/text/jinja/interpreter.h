#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/byte_range.h"
#include "text/jinja/syntax.h"

namespace reprise::jinja {

struct Output {
  std::string text;
  std::vector<ByteRange> fromRequest;
};

// Runs a parsed template, which threads may share. The variables' keys are strings. Errors start with the line, except
// for a Refusal.
Output render(const Node& body, const Entries& variables, uint64_t maxSteps);

}  // namespace reprise::jinja
