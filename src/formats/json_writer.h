#pragma once

#include <string>
#include <string_view>

#include "formats/json.h"

// Compact JSON that stays on one line for every reader. Broken characters become U+FFFD.
namespace reprise {

void appendJsonString(std::string& json, std::string_view text);

// Numbers that are not finite become null.
void appendJson(std::string& json, const Json& value);

}  // namespace reprise
