#pragma once

#include <string>
#include <string_view>

namespace reprise {

// "de" for "DE", "de-CH" and "German". What is no name of a language is taken for a code.
std::string languageCode(std::string_view language);

}  // namespace reprise
