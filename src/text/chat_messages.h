#pragma once

#include <array>
#include <string>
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

// A message's field for calls that the template cannot write itself: an opening tag, the calls and a closing tag, which
// follow the content. The tags count as the template's text, so it must never come from a request.
constexpr const char* kWrittenCalls = "written_calls";

Json makeMessage(std::string_view role, std::string_view content);

// Whether contentText takes it.
bool isOnlyText(const Json& content);

// A string, or the texts of a list of parts. Errors name the message by `index`.
std::string contentText(const Json& content, size_t index = 0);

// Checks the messages, and prepares them as `transformers` does: null fields go, and reasoning gets both its names.
jinja::Value convertMessages(const Json& messages, const ContentForms& forms, std::string_view imageToken = {});

// Null gives none.
jinja::Value convertTools(const Json* tools);
jinja::Entries convertVariables(const Json* variables);

}  // namespace reprise
