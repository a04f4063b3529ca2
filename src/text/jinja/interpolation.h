#pragma once

#include "text/jinja/value.h"

namespace reprise::jinja {

// Python's `pattern % values`, where `values` is a tuple, a dict or a single value.
Text formatWithPercent(const Text& pattern, const Value& values);

// Python's `pattern.format(...)`.
Text formatWithBraces(const Text& pattern, const Arguments& arguments);

}  // namespace reprise::jinja
