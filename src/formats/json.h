#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace reprise {

// Only declared here: include <nlohmann/json.hpp> to use one. An object finds and inserts keys by linear search, so
// iterate over a big one, such as a vocabulary, and move it rather than copy it.
using Json = nlohmann::ordered_json;

inline constexpr size_t kMaxJsonBytes = size_t{128} << 20;
inline constexpr size_t kMaxJsonValues = 8'000'000;
inline constexpr int kMaxJsonDepth = 128;

// Parses UTF-8 JSON as Python does: Infinity, -Infinity and NaN are numbers, and a repeated key keeps its first place
// and its last value. Broken characters and lone surrogate escapes become U+FFFD. Errors give `sourceName`, the line
// (counted from `firstLine`, for one line of JSON Lines) and the column.
Json parseJson(std::string_view text, std::string_view sourceName, size_t firstLine = 1);

// Reads a file in any encoding that decodeText (base/utf8.h) knows.
Json readJsonFile(const std::filesystem::path& path);

// The same, for a file that must hold an object.
Json readJsonObject(const std::filesystem::path& path);

// The length of the ASCII at the start of `text` that stands in a JSON string as it is.
size_t plainJsonPrefix(std::string_view text);

// Moves the escape that `rest` starts with to `out`. At a fault it stops, and returns what should have stood there.
const char* takeJsonEscape(std::string_view& rest, std::string& out);

}  // namespace reprise
