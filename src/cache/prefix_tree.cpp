#include "cache/prefix_tree.h"

#include <algorithm>
#include <memory>

#include "base/numbers.h"
#include "cache/block_pool.h"

namespace reprise {
namespace {

constexpr size_t kMinGhosts = size_t{1} << 15;
constexpr size_t kArenaSlackBytes = size_t{1} << 20;

// One size for all, so that any node can take a removed one's memory.
size_t nodeBytes(int pageSize, int poolCount) {
  return roundUp(sizeof(PrefixNode) + (poolCount + pageSize) * sizeof(int32_t), alignof(PrefixNode));
}

}  // namespace

PrefixTree::PrefixTree(int pageSize, int poolCount, size_t capacity)
    : pageSize_(pageSize),
      poolCount_(poolCount),
      capacity_(capacity),
      ghosts_(std::max(capacity, kMinGhosts) * sizeof(uint64_t)),
      arena_(capacity * bytesPerNode(pageSize, poolCount) + kArenaSlackBytes),
      arenaMemory_(arena_.data(), arena_.size()),
      nodes_(nodeBytes(pageSize, poolCount), arenaMemory_),
      siblings_(arenaMemory_) {}

size_t PrefixTree::bytesPerNode(int pageSize, int poolCount) {
  // A fork at most, and up to four buckets for each of the two.
  return nodeBytes(pageSize, poolCount) + sizeof(TrieNode) + 8 * sizeof(void*);
}

std::vector<PrefixNode*> PrefixTree::allNodes() const {
  std::vector<PrefixNode*> nodes;
  for (const auto& [hash, node] : roots_) nodes.push_back(node);
  for (size_t i = 0; i < nodes.size(); ++i) {
    visitNearestChildren(*nodes[i], {}, [&](PrefixNode& child) {
      nodes.push_back(&child);
      return true;
    });
  }
  return nodes;
}

PrefixNode& PrefixTree::create(const BlockHash& hash, TokenSpan tokens) {
  PrefixNode& node = *new (nodes_.take()) PrefixNode;
  auto* const blocks = reinterpret_cast<int*>(&node + 1);
  int32_t* const ownTokens = std::uninitialized_fill_n(blocks, poolCount_, kNoBlock);
  node.blocks = {blocks, ownTokens};
  node.tokens = {ownTokens, std::uninitialized_copy(tokens.begin(), tokens.end(), ownTokens)};
  node.hash = hash;
  ++size_;
  return node;
}

PrefixNode& PrefixTree::root(const BlockHash& hash) {
  PrefixNode*& node = roots_[hash];
  if (node == nullptr) node = &create(hash, {});
  return *node;
}

PrefixNode& PrefixTree::extend(PrefixNode& parent, TokenSpan tokens, const BlockHash& hash) {
  if (PrefixNode* existing = child(parent, tokens)) return *existing;
  PrefixNode& node = create(hash, tokens);
  node.parent = &parent;
  node.length = parent.length + static_cast<int>(tokens.size());
  siblings_.insert(parent.children, node);
  return node;
}

void PrefixTree::remove(PrefixNode& leaf) {
  if (leaf.parent != nullptr) {
    siblings_.erase(leaf.parent->children, leaf);
  } else {
    roots_.erase(leaf.hash);
  }
  nodes_.giveBack(&leaf);
  --size_;
}

PrefixNode* PrefixTree::child(const PrefixNode& parent, TokenSpan tokens) const {
  TrieLeaf* closest = siblings_.closest(parent.children, tokens);
  return closest != nullptr && std::ranges::equal(closest->tokens, tokens) ? static_cast<PrefixNode*>(closest)
                                                                           : nullptr;
}

std::vector<PrefixNode*> PrefixTree::walk(const BlockHash& root, TokenSpan tokens) const {
  std::vector<PrefixNode*> path;
  const auto found = roots_.find(root);
  for (PrefixNode* node = found != roots_.end() ? found->second : nullptr; node != nullptr;) {
    path.push_back(node);
    const bool more = node->length + pageSize_ <= std::ssize(tokens);
    node = more ? child(*node, tokens.subspan(node->length, pageSize_)) : nullptr;
  }
  return path;
}

uint64_t& PrefixTree::ghostOf(const BlockHash& hash) const {
  return ghosts_.as<uint64_t>()[hash.words[0] % (ghosts_.size() / sizeof(uint64_t))];
}

}  // namespace reprise
