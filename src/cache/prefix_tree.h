#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/buffer.h"
#include "cache/block_hash.h"
#include "cache/token_tries.h"

namespace reprise {

// A published prefix that goes on from its parent by a page, or by the start of one. A root is the empty prefix.
// Its tokens and blocks lie right behind it.
struct PrefixNode : TrieLeaf {
  bool isLeaf() const { return children == nullptr; }

  PrefixNode* parent = nullptr;
  TrieNode* children = nullptr;
  std::span<int> blocks;  // by pool: its pages, the snapshot at its end, the draft page before it; or kNoBlock
  BlockHash hash;
  int length = 0;                   // of the whole prefix
  int holds = 0;                    // which keep it in the tree while it has no block or child
  bool hasDraftCheckpoint = false;  // beside its snapshot

  // The end of the latest prompt's last message, if that lies less than a page past this node.
  int turnLength = 0;
  BlockHash turnDigest;
};

// Why a prefix left the tree: it made room, or the retention policy kept no state for it.
enum class Loss { kEvicted, kNotKept };

// The published prefixes, one tree for each root. The planners' indexes say where a hash's state is; this says what
// lies before, after and beside it. Up to `capacity` nodes, adding a child does not allocate.
class PrefixTree {
 public:
  PrefixTree(int pageSize, int poolCount, size_t capacity);

  static size_t bytesPerNode(int pageSize, int poolCount);

  size_t size() const { return size_; }
  bool overfull() const { return size_ > capacity_; }
  std::vector<PrefixNode*> allNodes() const;

  // These return the node that is there, or else add it.
  PrefixNode& root(const BlockHash& hash);
  PrefixNode& extend(PrefixNode& parent, TokenSpan tokens, const BlockHash& hash);
  void remove(PrefixNode& leaf);
  // May allocate.
  void tidy() { siblings_.tidy(); }

  PrefixNode* child(const PrefixNode& parent, TokenSpan tokens) const;
  // Calls `visit` with the children, those that share most with the start of `tokens` first, until it returns false.
  void visitNearestChildren(const PrefixNode& parent, TokenSpan tokens, auto visit) const {
    siblings_.visitNearest(parent.children, tokens,
                           [&](TrieLeaf& leaf) { return visit(static_cast<PrefixNode&>(leaf)); });
  }
  // The longest sibling with which a node starts, or null.
  PrefixNode* shorterSibling(const PrefixNode& node) const { return static_cast<PrefixNode*>(siblings_.startOf(node)); }

  // The root and the nodes of the leading full pages of `tokens`, as far as they are there.
  std::vector<PrefixNode*> walk(const BlockHash& root, TokenSpan tokens) const;

  // A lossy record of removed prefixes, which only explains misses and informs eviction.
  void remember(const BlockHash& hash, Loss loss) { ghostOf(hash) = markOf(hash, loss); }
  bool remembers(const BlockHash& hash, Loss loss) const { return ghostOf(hash) == markOf(hash, loss); }

 private:
  static uint64_t markOf(const BlockHash& hash, Loss loss) { return hash.words[1] + static_cast<uint64_t>(loss); }
  PrefixNode& create(const BlockHash& hash, TokenSpan tokens);
  uint64_t& ghostOf(const BlockHash& hash) const;

  int pageSize_;
  int poolCount_;
  size_t capacity_;
  size_t size_ = 0;
  Buffer ghosts_;
  Buffer arena_;
  std::pmr::monotonic_buffer_resource arenaMemory_;
  Recycler nodes_;
  TokenTries siblings_;
  std::unordered_map<BlockHash, PrefixNode*> roots_;
};

}  // namespace reprise
