#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string_view>

#include "formats/hub.h"
#include "reprise/error.h"

namespace reprise::testing {

inline constexpr std::string_view kRealChatModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
inline constexpr std::string_view kRealGpt2 = "openai-community/gpt2";

}  // namespace reprise::testing

// Declares `variable` as the local path of a hub model, or skips the test and says why:
//   REPRISE_REAL_MODEL(folder, testing::kRealChatModel);
// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare.
#define REPRISE_REAL_MODEL(variable, name)                           \
  std::filesystem::path variable;                                    \
  try {                                                              \
    variable = ::reprise::resolveModel(name);                        \
  } catch (const ::reprise::Error& error) {                          \
    GTEST_SKIP() << "cannot get " << (name) << ": " << error.what(); \
  }                                                                  \
  static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)
