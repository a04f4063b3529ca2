#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/runtime.h"
#include "support/temp_dir.h"
#include "support/tiny_families.h"

namespace reprise::testing {

using Request = LLMGenerationRequest::Request;
using Tokens = std::vector<int32_t>;

// The ids of the tiny chat models. Printable ASCII follows the control tokens, from '!' on.
inline constexpr int32_t kEndOfText = 0;
inline constexpr int32_t kTurnStart = 1;
inline constexpr int32_t kTurnEnd = 2;
constexpr int32_t idOf(char printable) { return printable - '!' + 3; }

// For a huge context that is never filled, whatever the machine has free.
inline constexpr uint64_t kAmpleMemory = uint64_t{64} << 30;

std::string tinyModel(std::string_view family);

// A copy of a tiny model whose files a test may change.
class EditedModel {
 public:
  explicit EditedModel(std::string_view family);

  std::string path() const { return folder_.path().string(); }
  std::string read(const std::string& file) const;
  void write(const std::string& file, std::string_view content) const { folder_.write(file, content); }
  void replace(const std::string& file, std::string_view from, std::string_view to) const;

 private:
  TempDir folder_;
};

// Greedy, and exactly `length` tokens long.
Request greedy(int length);
Request fromIds(Tokens prompt, int length);
Request fromUser(const std::string& text, int length);

// The values of all the log-probabilities, in order.
std::vector<float> logprobsOf(const GenerationResult& result);

}  // namespace reprise::testing
