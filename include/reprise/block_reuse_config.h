#pragma once

#include <vector>

namespace reprise {

// When a request's state enters the context cache, and how much of its window and recurrent state stays there.
enum class BlockReusePolicy {
  kAllReusable,      // after every prefill chunk
  kPerRequest,       // after the last chunk, so that only the sinks and the final window survive
  kPerConversation,  // likewise, and only for a conversation's last `maxNumTurns` turns
};

// kAuto also keeps window and recurrent state where a later prompt is likely to leave this one.
enum class SnapshotMode { kAuto, kManual };

// What the context cache keeps. No setting changes an answer.
struct BlockReuseConfig {
  bool enableReuse = true;
  bool partialReuse = true;  // copy the matching start of a page
  BlockReusePolicy policy = BlockReusePolicy::kAllReusable;
  int maxNumTurns = 1;
  // Above 0, eviction spares the window pages that a rewind of this many tokens from a prompt's end needs.
  int swaEndpointRewindTokens = 0;
  bool enableBranchSnapshot = false;  // keep state where a prompt leaves the cached prefix
  bool swaScratch = false;            // never commit window pages that their own chunk leaves stale

  SnapshotMode snapshots = SnapshotMode::kAuto;
  int snapshotInterval = 0;            // tokens between snapshots of recurrent state; 0 for none
  std::vector<int> snapshotFromStart;  // tokens after a prompt's start
  std::vector<int> snapshotFromEnd;    // tokens before its end
};

}  // namespace reprise
