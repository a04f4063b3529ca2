#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reprise::server {

std::string encodeBase64(std::string_view bytes);

// Takes both alphabets. Padding is optional, and lines may be wrapped. Nothing for text that is not base64.
std::optional<std::string> decodeBase64(std::string_view text);

}  // namespace reprise::server
