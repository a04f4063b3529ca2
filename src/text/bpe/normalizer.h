#pragma once

#include <span>
#include <string>
#include <variant>

#include "text/bpe/marked_text.h"
#include "text/bpe/regex.h"

namespace reprise {

// NFC, NFD, NFKC or NFKD.
struct UnicodeForm {
  bool compose = true;
  bool compatibility = false;

  bool operator==(const UnicodeForm&) const = default;
};

struct Prepend {
  std::string prefix;

  bool operator==(const Prepend&) const = default;
};

struct Replace {
  Regex pattern;
  std::string replacement;

  bool operator==(const Replace&) const = default;
};

using Normalizer = std::variant<UnicodeForm, Prepend, Replace>;

// Takes valid UTF-8 through each step in turn.
MarkedText normalize(MarkedText text, std::span<const Normalizer> steps);

MarkedText replaceInvalidUtf8(const MarkedText& text);

}  // namespace reprise
