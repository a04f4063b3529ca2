#include "api/tiny_model.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <utility>

#include "base/files.h"
#include "support/cache_home.h"

namespace reprise::testing {
namespace {

// Tests must leave nothing in the user's cache folder.
[[maybe_unused]] const int kWeightCacheIsOff = setenv("REPRISE_WEIGHT_CACHE", "off", /*replace=*/1);

}  // namespace

std::string tinyModel(std::string_view family) { return REPRISE_FIXTURES "/models/" + std::string(family); }

EditedModel::EditedModel(std::string_view family) { std::filesystem::copy(tinyModel(family), folder_.path()); }

std::string EditedModel::read(const std::string& file) const { return readFile(folder_.path() / file, 1 << 20); }

void EditedModel::replace(const std::string& file, std::string_view from, std::string_view to) const {
  std::string content = read(file);
  const size_t place = content.find(from);
  ASSERT_NE(place, std::string::npos) << file << " has changed";
  write(file, content.replace(place, from.size(), to));
}

Request greedy(int length) {
  Request request;
  request.temperature = 0;
  request.maxGenerateLength = length;
  request.ignoreEos = true;
  request.numLogprobs = 3;
  return request;
}

Request fromIds(Tokens prompt, int length) {
  Request request = greedy(length);
  request.promptTokenIds = std::move(prompt);
  return request;
}

Request fromUser(const std::string& text, int length) {
  Request request = greedy(length);
  request.messages = {{"user", {{"text", text}}}};
  return request;
}

std::vector<float> logprobsOf(const GenerationResult& result) {
  std::vector<float> values;
  for (const auto& entries : result.logprobs) {
    for (const LogprobEntry& entry : entries) values.push_back(entry.logprob);
  }
  return values;
}

}  // namespace reprise::testing
