#pragma once

#include <string>

#include "formats/json.h"

// Values as chat templates print them.
namespace reprise {

// With a space after each comma and colon.
std::string spacedJson(const Json& value);
// Likewise, but a constant that is the whole value is True, False or None.
std::string pythonText(const Json& value);

}  // namespace reprise
