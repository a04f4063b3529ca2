#pragma once

#include <string_view>

#include "reprise/block_reuse_config.h"

namespace reprise {

// Sets the field with a snake_case key, such as `max_num_turns`, from text: a name, a number, numbers between commas,
// or true, false, on or off. An unknown key or a malformed value is an error that names the field and its flag.
void setField(BlockReuseConfig& config, std::string_view key, std::string_view value);

// Refuses values out of range and fields that contradict each other, naming the field and its flag.
void validate(const BlockReuseConfig& config);

}  // namespace reprise
