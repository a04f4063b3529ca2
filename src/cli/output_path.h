#pragma once

#include <filesystem>

namespace reprise::cli {

// True for a device, a pipe or a socket: something to write into, but never to replace.
bool isStream(const std::filesystem::path& path);

// The file that writing to `output` replaces, past any symbolic link. Throws unless it can be written, and where it is
// `input` under any name. Nothing is changed.
std::filesystem::path checkOutputFile(const std::filesystem::path& output, const std::filesystem::path& input);

}  // namespace reprise::cli
