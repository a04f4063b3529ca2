#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/opened_model.h"
#include "cli/commands.h"

namespace reprise::cli {

// Those of --image and then those of --audio, where "-" is standard input. Throws for a file that is not there.
std::vector<Message::MessageContent> mediaPartsOf(const Options& options);

// Throws where the model cannot take a part of this type.
void requireEncoder(const OpenedModel& model, std::string_view type);

// A path as it is typed, pasted or dropped into a terminal: perhaps in quotes, with escaped spaces, or under ~.
std::string typedPath(std::string_view text);

}  // namespace reprise::cli
