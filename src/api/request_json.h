#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/json_field.h"
#include "reprise/request.h"

// What the batch file and the server read alike. Errors name the field.
namespace reprise {

// `key` is the batch file's name for the setting. It checks a value that is given, and keeps it only where the setting
// is unset. False for a key that names none.
bool readSetting(std::string_view key, const JsonField& value, GenerationSettings& settings);

// Equal for settings that give equal answers.
std::string describeSettings(const GenerationSettings& settings);

// These are in OpenAI's shapes, with or without the level called "function".
Tool readTool(const JsonField& tool);
ToolCall readToolCall(const JsonField& call);
ToolChoice readToolChoice(const JsonField& choice, const JsonField& parallel);

}  // namespace reprise
