#pragma once

#include <array>
#include <string_view>

#include "formats/json.h"
#include "text/jinja/value.h"

// Turns a request's JSON into a template's values, and marks its strings as users' text.
namespace reprise {

// The shape in which a template can read a message's content.
enum class ContentForm { kAsGiven, kString, kParts };

// The roles whose content templates treat differently, and a form for each.
constexpr std::array<std::string_view, 4> kContentRoles{"user", "system", "assistant", "tool"};
using ContentForms = std::array<ContentForm, kContentRoles.size()>;

// Checks the messages, and prepares them as `transformers` does: null fields go, and reasoning gets both its names.
jinja::Value convertMessages(const Json& messages, const ContentForms& forms);

// Null gives none.
jinja::Value convertTools(const Json* tools);
jinja::Entries convertVariables(const Json* variables);

}  // namespace reprise
