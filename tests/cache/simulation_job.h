#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/naive_state.h"

namespace reprise::testing {

struct Text {
  int salt = 0;
  std::vector<int32_t> tokens;
  int promptLength = 0;
  std::string conversation;
};

struct Job {
  Job(const CacheRequestOptions& options, const Text& prompt, int answer, int pageSize)
      : request(options, prompt.tokens, prompt.promptLength + answer, pageSize), salt(prompt.salt) {
    stamps.push_back(nextStamp(0, 1000 + salt));
    for (const int32_t token : prompt.tokens) stamps.push_back(nextStamp(stamps.back(), token));
  }
  bool bypasses() const { return request.options().lookup == LookupPolicy::kBypass; }
  bool drafts() const { return request.options().drafts; }
  int rows() const { return run + static_cast<int>(guesses.size()); }

  void append(int32_t token) {
    request.append(token);
    stamps.push_back(nextStamp(stamps.back(), token));
  }
  std::vector<Stamp> stampsWithGuesses() const {
    std::vector<Stamp> all = stamps;
    for (const int32_t token : guesses) all.push_back(nextStamp(all.back(), token));
    return all;
  }

  CacheRequest request;
  int salt;
  std::vector<Stamp> stamps;
  bool saves = false;
  bool lazyHead = false;  // it catches up with decode only at the answer's end
  std::optional<CacheLease> lease;
  int run = 0;                   // tokens granted in this step
  std::vector<int32_t> guesses;  // after them
};

}  // namespace reprise::testing
