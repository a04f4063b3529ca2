#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/hash_table.h"
#include "cache/recycler.h"

namespace reprise {

using TokenSpan = std::span<const int32_t>;

int commonLength(TokenSpan a, TokenSpan b);

// A leaf, or a fork where two or more leaves part.
struct TrieNode {
  TrieNode* fork = nullptr;   // above it
  int32_t token = 0;          // that leads here from there
  int depth = 0;              // of a fork: the tokens that its leaves have in common
  TrieNode* first = nullptr;  // of a fork's branches, the newest
  TrieNode* previous = nullptr;
  TrieNode* next = nullptr;
  TrieNode* nextInBucket = nullptr;
};

struct TrieLeaf : TrieNode {
  TokenSpan tokens;
};

// Sets of short runs of tokens, each known by its root, which is null while it is empty. A search costs one probe of a
// hash table for each fork on its way, and so at most one for each token, however many leaves there are. A sorted set
// would follow pointers into cold memory at each of its levels.
class TokenTries {
 public:
  // Forks come from `arena`, fewer than one for each leaf. Only `tidy` allocates elsewhere.
  explicit TokenTries(std::pmr::memory_resource& arena);

  // No leaf of the set may have the same tokens.
  void insert(TrieNode*& root, TrieLeaf& leaf);
  void erase(TrieNode*& root, TrieLeaf& leaf);
  // Enlarges the table to what it holds.
  void tidy();

  // A leaf that shares most with the start of `tokens`, and the equal one if there is one. Null for an empty set.
  TrieLeaf* closest(TrieNode* root, TokenSpan tokens) const;
  // The longest other leaf of its set with which `leaf` starts, or null.
  TrieLeaf* startOf(const TrieLeaf& leaf) const;

  // Calls `visit` with the leaves, those that share most with `tokens` first, until it returns false.
  void visitNearest(TrieNode* root, TokenSpan tokens, auto visit) const {
    TrieNode* done = closest(root, tokens);
    if (done == nullptr || !visitLeaves(*done, visit)) return;
    for (; done->fork != nullptr; done = done->fork) {
      for (TrieNode* branch = done->fork->first; branch != nullptr; branch = branch->next) {
        if (branch != done && !visitLeaves(*branch, visit)) return;
      }
    }
  }

 private:
  template <class Visit>
  static bool visitLeaves(TrieNode& node, Visit& visit) {
    if (node.first == nullptr) return visit(static_cast<TrieLeaf&>(node));
    for (TrieNode* branch = node.first; branch != nullptr; branch = branch->next) {
      if (!visitLeaves(*branch, visit)) return false;
    }
    return true;
  }

  size_t bucketOf(const TrieNode* fork, int32_t token) const;
  TrieNode* follow(const TrieNode& fork, int32_t token) const;
  void addToBucket(TrieNode& branch);
  void link(TrieNode& fork, int32_t token, TrieNode& branch);
  void unlink(TrieNode& branch);
  void replace(TrieNode*& root, TrieNode& old, TrieNode& with);

  Recycler forks_;
  std::vector<TrieNode*> buckets_;
  size_t branches_ = 0;
  uint64_t secret_ = drawHashSecret();
};

}  // namespace reprise
