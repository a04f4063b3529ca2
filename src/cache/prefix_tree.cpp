#include "cache/prefix_tree.h"

#include <bit>
#include <functional>

#include "cache/block_pool.h"

namespace reprise {
namespace {

constexpr size_t kMinGhosts = size_t{1} << 15;
constexpr size_t kArenaSlackBytes = size_t{1} << 20;
// Small chunks keep the arena's memory close to what its nodes need.
constexpr std::pmr::pool_options kPoolOptions{.max_blocks_per_chunk = 256, .largest_required_pool_block = 1024};
// More than one, since the nearest may have lost a window page.
constexpr int kNeighboursEachWay = 8;

}  // namespace

int commonLength(TokenSpan a, TokenSpan b) { return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin()); }

PrefixNode* PrefixNode::child(TokenSpan childTokens) const {
  const auto found = children.find(childTokens);
  return found != children.end() ? *found : nullptr;
}

PrefixTree::PrefixTree(int pageSize, int poolCount, size_t capacity)
    : pageSize_(pageSize),
      poolCount_(poolCount),
      capacity_(capacity),
      ghosts_(std::max(capacity, kMinGhosts) * sizeof(uint64_t)),
      arena_(capacity * bytesPerNode(pageSize, poolCount) + kArenaSlackBytes),
      arenaMemory_(arena_.data(), arena_.size()),
      memory_(kPoolOptions, &arenaMemory_) {}

size_t PrefixTree::bytesPerNode(int pageSize, int poolCount) {
  constexpr size_t kPlaceAmongSiblings = 64;
  return std::bit_ceil(sizeof(PrefixNode)) + kPlaceAmongSiblings + (pageSize + 2 * poolCount) * sizeof(int32_t);
}

std::vector<PrefixNode*> PrefixTree::allNodes() const {
  std::vector<PrefixNode*> nodes;
  for (const auto& [hash, node] : roots_) nodes.push_back(node);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const PrefixNode& node = *nodes[i];
    nodes.insert(nodes.end(), node.children.begin(), node.children.end());
  }
  return nodes;
}

PrefixNode& PrefixTree::create(const BlockHash& hash) {
  PrefixNode& node = *std::pmr::polymorphic_allocator<>(&memory_).new_object<PrefixNode>(&memory_);
  node.hash = hash;
  node.blocks.assign(poolCount_, kNoBlock);
  ++size_;
  return node;
}

PrefixNode& PrefixTree::root(const BlockHash& hash) {
  PrefixNode*& node = roots_[hash];
  if (node == nullptr) node = &create(hash);
  return *node;
}

PrefixNode& PrefixTree::extend(PrefixNode& parent, TokenSpan tokens, const BlockHash& hash) {
  if (PrefixNode* existing = parent.child(tokens)) return *existing;
  PrefixNode& node = create(hash);
  node.parent = &parent;
  node.length = parent.length + static_cast<int>(tokens.size());
  node.tokens.reserve(pageSize_);  // one size for all, so that any node can take a removed one's memory
  node.tokens.assign(tokens.begin(), tokens.end());
  parent.children.insert(&node);
  return node;
}

void PrefixTree::remove(PrefixNode& leaf) {
  if (leaf.parent != nullptr) {
    leaf.parent->children.erase(&leaf);
  } else {
    roots_.erase(leaf.hash);
  }
  std::pmr::polymorphic_allocator<>(&memory_).delete_object(&leaf);
  --size_;
}

std::vector<PrefixNode*> PrefixTree::walk(const BlockHash& root, TokenSpan tokens) const {
  std::vector<PrefixNode*> path;
  const auto found = roots_.find(root);
  for (PrefixNode* node = found != roots_.end() ? found->second : nullptr; node != nullptr;) {
    path.push_back(node);
    const bool more = node->length + pageSize_ <= std::ssize(tokens);
    node = more ? node->child(tokens.subspan(node->length, pageSize_)) : nullptr;
  }
  return path;
}

uint64_t& PrefixTree::ghostOf(const BlockHash& hash) const {
  return ghosts_.as<uint64_t>()[hash.words[0] % (ghosts_.size() / sizeof(uint64_t))];
}

std::vector<PrefixNode*> nearestChildren(const PrefixNode& parent, TokenSpan tokens) {
  // In lexicographic order, what a child shares with `tokens` only shrinks with its distance from them.
  auto first = parent.children.lower_bound(tokens);
  auto last = first;
  for (int i = 0; i < kNeighboursEachWay; ++i) {
    if (first != parent.children.begin()) --first;
    if (last != parent.children.end()) ++last;
  }
  std::vector<PrefixNode*> nearest(first, last);
  std::ranges::stable_sort(nearest, std::greater(),
                           [&](const PrefixNode* child) { return commonLength(child->tokens, tokens); });
  return nearest;
}

}  // namespace reprise
