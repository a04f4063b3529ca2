#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise {

// kBypass neither reads the context cache nor adds to it.
enum class ContextCacheLookupPolicy : uint8_t { kUseCache, kBypass };

enum class ContextCacheCommitPolicy : uint8_t { kIncludingGeneratedTokens, kPrefillStateOnly };

// What the context cache did for one request's prompt.
struct CacheReport {
  enum class Mode : uint8_t { kVanilla, kHybrid, kSpec };  // with recurrent layers; with a draft head
  enum class Kind : uint8_t { kStandard, kNoReusablePrefix, kFullInputRewind };
  enum class Source : uint8_t { kNone, kMemory, kDisk };

  Mode mode = Mode::kVanilla;
  Kind kind = Kind::kNoReusablePrefix;
  int32_t matchedTokens = 0;  // the longest usable match, before any rewind
  int32_t reusedTokens = 0;
  int32_t computedTokens = 0;  // the rest of the prompt
  Source source = Source::kNone;
  std::string reason;  // why reuse stopped there: "new text", "prompt diverged at token 12"
};

// A system prompt whose state is pinned in the context cache.
struct SystemPromptKVCache {
  // Names the state. It keeps nothing alive.
  struct Handle {
    std::string id;
    uint64_t bytes = 0;
  };

  std::string systemPrompt;
  std::vector<int32_t> tokenizedPrompt;
  Handle kvCacheContent;
};

}  // namespace reprise
