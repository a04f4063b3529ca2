#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "text/tokenizer.h"

// What tools/make_tokenizer_fixtures.py writes.
namespace reprise::testing {

using Ids = std::vector<int32_t>;

inline std::filesystem::path tokenizerFixture(const std::string& name) {
  return std::filesystem::path(REPRISE_FIXTURES) / "tokenizers" / name;
}

inline Tokenizer loadTokenizerFolder(const std::filesystem::path& folder) {
  Checkpoint checkpoint{.path = folder, .folder = folder};
  if (std::filesystem::exists(folder / "config.json")) {
    checkpoint.config = std::make_shared<Json>(readJsonFile(folder / "config.json"));
  }
  return Tokenizer::load(checkpoint);
}

inline Tokenizer fixtureTokenizer(const std::string& kind) { return loadTokenizerFolder(tokenizerFixture(kind)); }
inline std::vector<std::string> hardTexts() { return readJsonFile(tokenizerFixture("texts.json")); }
inline Json referenceResults(const std::string& kind) { return readJsonFile(tokenizerFixture(kind) / "expected.json"); }

}  // namespace reprise::testing
