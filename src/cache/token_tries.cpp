#include "cache/token_tries.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace reprise {
namespace {

constexpr size_t kLeastBuckets = 1024;
// Leads to the leaf that ends at a fork.
constexpr int32_t kEnd = std::numeric_limits<int32_t>::min();

int32_t tokenAt(TokenSpan tokens, int depth) { return depth < std::ssize(tokens) ? tokens[depth] : kEnd; }

}  // namespace

int commonLength(TokenSpan a, TokenSpan b) { return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin()); }

TokenTries::TokenTries(std::pmr::memory_resource& arena) : forks_(sizeof(TrieNode), arena), buckets_(kLeastBuckets) {}

// The tokens between forks are not compared. Where they differ, all leaves below share equally much.
TrieLeaf* TokenTries::closest(TrieNode* root, TokenSpan tokens) const {
  TrieNode* node = root;
  while (node != nullptr && node->first != nullptr) {
    TrieNode* branch = follow(*node, tokenAt(tokens, node->depth));
    node = branch != nullptr ? branch : node->first;
  }
  return static_cast<TrieLeaf*>(node);
}

TrieLeaf* TokenTries::startOf(const TrieLeaf& leaf) const {
  for (const TrieNode* fork = leaf.fork; fork != nullptr; fork = fork->fork) {
    TrieNode* ending = follow(*fork, kEnd);
    if (ending != nullptr && ending != &leaf) return static_cast<TrieLeaf*>(ending);
  }
  return nullptr;
}

void TokenTries::insert(TrieNode*& root, TrieLeaf& leaf) {
  TrieLeaf* other = closest(root, leaf.tokens);
  if (other == nullptr) {
    root = &leaf;
    return;
  }
  const int shared = commonLength(other->tokens, leaf.tokens);
  TrieNode* branch = other;
  while (branch->fork != nullptr && branch->fork->depth > shared) branch = branch->fork;
  if (branch->fork == nullptr || branch->fork->depth < shared) {
    TrieNode& fork = *new (forks_.take()) TrieNode{.depth = shared};
    replace(root, *branch, fork);
    link(fork, tokenAt(other->tokens, shared), *branch);
  }
  link(*branch->fork, tokenAt(leaf.tokens, shared), leaf);
}

void TokenTries::erase(TrieNode*& root, TrieLeaf& leaf) {
  TrieNode* fork = leaf.fork;
  if (fork == nullptr) {
    root = nullptr;
    return;
  }
  unlink(leaf);
  TrieNode& left = *fork->first;
  if (left.next != nullptr) return;
  unlink(left);
  replace(root, *fork, left);
  forks_.giveBack(fork);
}

void TokenTries::tidy() {
  if (2 * branches_ <= buckets_.size()) return;
  for (TrieNode* branch : std::exchange(buckets_, std::vector<TrieNode*>(std::bit_ceil(2 * branches_)))) {
    while (branch != nullptr) addToBucket(*std::exchange(branch, branch->nextInBucket));
  }
}

size_t TokenTries::bucketOf(const TrieNode* fork, int32_t token) const {
  const uint64_t key = reinterpret_cast<uintptr_t>(fork) * secret_ + static_cast<uint32_t>(token);
  return ((key ^ key >> 32) * secret_) >> std::countl_zero(buckets_.size() - 1);
}

TrieNode* TokenTries::follow(const TrieNode& fork, int32_t token) const {
  TrieNode* branch = buckets_[bucketOf(&fork, token)];
  while (branch != nullptr && (branch->fork != &fork || branch->token != token)) branch = branch->nextInBucket;
  return branch;
}

void TokenTries::addToBucket(TrieNode& branch) {
  branch.nextInBucket = std::exchange(buckets_[bucketOf(branch.fork, branch.token)], &branch);
}

void TokenTries::link(TrieNode& fork, int32_t token, TrieNode& branch) {
  branch.fork = &fork;
  branch.token = token;
  branch.previous = nullptr;
  branch.next = std::exchange(fork.first, &branch);
  if (branch.next != nullptr) branch.next->previous = &branch;
  addToBucket(branch);
  ++branches_;
}

void TokenTries::unlink(TrieNode& branch) {
  TrieNode** place = &buckets_[bucketOf(branch.fork, branch.token)];
  while (*place != &branch) place = &(*place)->nextInBucket;
  *place = branch.nextInBucket;
  (branch.previous != nullptr ? branch.previous->next : branch.fork->first) = branch.next;
  if (branch.next != nullptr) branch.next->previous = branch.previous;
  branch.fork = nullptr;
  --branches_;
}

void TokenTries::replace(TrieNode*& root, TrieNode& old, TrieNode& with) {
  TrieNode* fork = old.fork;
  if (fork == nullptr) {
    root = &with;
    return;
  }
  unlink(old);
  link(*fork, old.token, with);
}

}  // namespace reprise
