#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace reprise::jinja {

// Gives a template's body. Errors start with the line.
Node parse(std::string_view source);

}  // namespace reprise::jinja
