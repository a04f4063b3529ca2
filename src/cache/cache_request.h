#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/block_hash.h"
#include "cache/reuse_plan.h"

namespace reprise {

using CommitPolicy = ContextCacheCommitPolicy;

struct CacheRequestOptions {
  BlockHash root;  // from `rootHash`, with the request's salt
  LookupPolicy lookup = LookupPolicy::kUseCache;
  CommitPolicy commit = CommitPolicy::kIncludingGeneratedTokens;
  std::string conversationId;
  int systemEnd = 0;                                 // of the system prompt and tools, in tokens; 0 if unknown
  int lastMessageEnd = 0;                            // before the generation prompt; 0 if unknown
  std::vector<int> otherPoints;                      // where else a later prompt is likely to part from this one
  int reuseLimit = std::numeric_limits<int>::max();  // the first position whose logits or hidden state are needed
  bool warmUp = false;                               // left out of endpoint priority
  bool drafts = false;           // it runs the layout's draft head, if there is one, and so needs that state too
  std::vector<MediaMark> media;  // in ascending order, and inside the prompt
};

using ReuseSource = CacheReport::Source;
// Why reuse stopped where it did.
enum class ReuseStop { kNewText, kDiverged, kEvicted, kNoSnapshot, kWindowGone, kNoDraftState, kBypass };

struct CacheExplanation {
  ReusePlanMode mode = ReusePlanMode::kVanilla;
  ReusePlanKind kind = ReusePlanKind::kNoReusablePrefix;
  int matchedTokens = 0;
  int reusedTokens = 0;
  int computedTokens = 0;  // the rest of the prompt
  ReuseSource source = ReuseSource::kNone;
  ReuseStop reason = ReuseStop::kNewText;
  int divergedAt = 0;  // for kDiverged: the position of the first token that differs
};

// "new text", "prompt diverged at token 12" and so on.
std::string describeReason(const CacheExplanation& explanation);

// A sequence as the cache sees it, from its arrival to its end, through any pre-emptions. Any thread may construct it,
// which hashes the prompt. After that it allocates nothing. It must outlive its lease, and stay put while it has one.
class CacheRequest {
 public:
  CacheRequest(CacheRequestOptions options, std::span<const int32_t> prompt, int maxLength, int pageSize);

  // Adds a generated token.
  void append(int32_t token);

  const CacheRequestOptions& options() const { return options_; }
  std::span<const int32_t> tokens() const { return tokens_; }
  // What the tree compares: the tokens, but for a name at each mark of media. See MediaNames.
  std::span<const int32_t> keys() const { return keys_.empty() ? tokens_ : keys_; }
  void setKey(int position, int32_t name) const { keys_.at(position) = name; }
  const HashChain& chain() const { return chain_; }
  // The exact digest of the first `length` tokens.
  BlockHash digest(int length) const { return chain_.digest(tokens().first(length)); }
  int length() const { return static_cast<int>(tokens_.size()); }
  int promptLength() const { return promptLength_; }
  int maxLength() const { return maxLength_; }

  // Of the first lease. Resuming after a pre-emption does not change it.
  const CacheExplanation& explanation() const { return history_.explanation; }

  // What the manager remembers from one attempt or lease to the next.
  struct History {
    CacheExplanation explanation;
    bool admitted = false;
    bool followsUp = false;  // it goes on from an earlier prompt, or repeats one
    bool prefilled = false;
    std::optional<uint64_t> refusedAt;
  };
  History& history() { return history_; }
  const History& history() const { return history_; }

 private:
  CacheRequestOptions options_;
  std::vector<int32_t> tokens_;
  mutable std::vector<int32_t> keys_;  // empty without media. A new name makes it no other request
  HashChain chain_;
  int promptLength_;
  int maxLength_;
  History history_;
};

}  // namespace reprise
