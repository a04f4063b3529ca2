#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/json_field.h"

namespace reprise::pipeline {

// Turns text into a Piper voice's input. espeak-ng is GPL, so it runs as a program.
class Phonemizer {
 public:
  // From the voice's JSON file. Throws where espeak-ng is not installed.
  explicit Phonemizer(const JsonField& voice);

  // Decomposed IPA, with the punctuation that shapes the melody.
  std::u32string phonemesOf(std::string_view sentence, const std::function<bool()>& cancelled) const;

  // Phonemes that the voice lacks are left out.
  std::vector<int64_t> idsOf(std::u32string_view phonemes) const;

 private:
  std::string language_;  // empty for a voice that reads letters
  std::unordered_map<char32_t, std::vector<int64_t>> ids_;
};

}  // namespace reprise::pipeline
