#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "cache/context_cache_manager.h"
#include "cache/disk_store.h"
#include "support/temp_dir.h"

namespace reprise::testing::rig {

using Tokens = std::vector<int32_t>;

inline constexpr int kPage = 4;
inline constexpr int kWindow = 8;
inline constexpr auto kManual = SnapshotMode::kManual;

inline Tokens tokens(int first, int count) {
  Tokens result(count);
  std::iota(result.begin(), result.end(), first);
  return result;
}

inline Tokens operator+(Tokens a, const Tokens& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// A pool of size 0 is left out.
struct Pools {
  int global = 0;
  int window = 0;
  int slots = 0;
  int sinkPages = 0;
  int chunk = 64;
  int keep = 0;
  int guesses = 0;
  int guessSlots = 0;
  int draft = 0;
  const char* head = "head";
};

inline constexpr Pools kDense{.global = 256};
inline constexpr Pools kSliding{.global = 256, .window = 256};
inline constexpr Pools kOnlySliding{.window = 256};
inline constexpr Pools kRecurrent{.slots = 64};
inline constexpr Pools kHybrid{.global = 256, .slots = 64};
inline constexpr Pools kEverything{.global = 256, .window = 256, .slots = 64, .sinkPages = 1};

inline CacheLayout layoutOf(const Pools& pools) {
  CacheLayout layout{.pageSize = kPage, .context = 1024, .maxRun = pools.chunk, .slots = pools.slots};
  layout.slotBytes = sizeof(uint64_t);
  layout.maxGuesses = pools.guesses;
  layout.guessSlots = pools.guessSlots;
  if (pools.global > 0) layout.groups.push_back({{}, pools.global, kPage * sizeof(uint64_t), pools.keep});
  if (pools.window > 0) layout.groups.push_back({{kWindow, pools.sinkPages}, pools.window, kPage * sizeof(uint64_t)});
  layout.draft = {.pages = pools.draft,
                  .pageBytes = kPage * sizeof(uint64_t),
                  .hiddenRowBytes = sizeof(uint64_t),
                  .digest = rootHash(pools.head, "")};
  return layout;
}

// A manager under a toy model, whose state for a token is a checksum of the prefix up to it. Each step checks all the
// state that it reads, so any test fails where reuse would have changed an answer.
class Rig : BlockStorage {
 public:
  explicit Rig(const Pools& pools, const BlockReuseConfig& config = {}, DiskStore* disk = nullptr)
      : layout_(layoutOf(pools)), manager_(layout_, config, *this, disk) {
    for (int pool = 0; pool < layout_.poolCount(); ++pool) state_.emplace_back(layout_.blocksOf(pool) * kPage);
  }
  ~Rig() override { EXPECT_NO_THROW(manager_.checkInvariants()); }

  ContextCacheManager* operator->() { return &manager_; }

  static CacheRequest request(const Tokens& prompt, const CacheRequestOptions& options = {}) {
    return {options, prompt, static_cast<int>(prompt.size()) + 128, kPage};
  }

  // Computes a prepared run, and the guesses after it.
  void compute(const CacheRequest& request, CacheLease& lease, int count, const Tokens& guesses = {}) {
    const std::vector<uint64_t> sums = sumsOf(request, guesses);
    count += static_cast<int>(guesses.size());
    if (!lease.draftPages().empty()) runHead(request, lease, lease.computed() + count, sums);
    for (int position = lease.computed(); position < lease.computed() + count; ++position) {
      for (int group = 0; group < layout_.groupCount(); ++group) attend(lease.pages(group), group, position, sums);
      if (!layout_.recurrent()) continue;
      uint64_t& state = *at(layout_.slotPool(), lease.slot());
      ASSERT_TRUE(position == 0 || state == sums[position]) << "wrong recurrent state at " << position;
      state = sums[position + 1];
      for (const SnapshotOrder& order : lease.snapshots()) {
        if (order.length == position + 1) *at(layout_.slotPool(), order.slot) = state;
      }
    }
  }

  void step(const CacheRequest& request, CacheLease& lease, int count) {
    ASSERT_TRUE(lease.prepare(count));
    compute(request, lease, count);
    lease.advance();
    manager_.checkInvariants();
  }

  void prefill(const CacheRequest& request, CacheLease& lease) {
    while (lease.computed() < request.length() && !::testing::Test::HasFatalFailure()) {
      step(request, lease, std::min(layout_.maxRun, request.length() - lease.computed()));
    }
  }

  void decode(CacheRequest& request, CacheLease& lease, const Tokens& answer) {
    for (const int32_t token : answer) {
      request.append(token);
      step(request, lease, 1);
    }
  }

  // A step of the pending token and some guesses, of which the first `accepted` are right.
  void verify(CacheRequest& request, CacheLease& lease, const Tokens& guesses, int accepted) {
    ASSERT_TRUE(lease.prepare(1));
    ASSERT_EQ(lease.guess(static_cast<int>(guesses.size())), std::ssize(guesses));
    compute(request, lease, 1, guesses);
    for (int i = 0; i < accepted; ++i) request.append(guesses[i]);
    lease.advance(accepted);
    manager_.checkInvariants();
  }

  // A whole request. Every token of `answer` is computed.
  CacheExplanation run(const Tokens& prompt, const CacheRequestOptions& options = {}, const Tokens& answer = {}) {
    CacheRequest request = Rig::request(prompt, options);
    CacheLease lease = manager_.acquire(request).value();
    prefill(request, lease);
    decode(request, lease, answer);
    lease.finish();
    return request.explanation();
  }

  // What a prompt would reuse. It publishes nothing new.
  int probe(const Tokens& prompt, const CacheRequestOptions& options = {}) {
    CacheRequest request = Rig::request(prompt, options);
    CacheLease lease = manager_.acquire(request).value();
    EXPECT_TRUE(lease.prepare(1));
    compute(request, lease, 1);
    return lease.computed();
  }

  // What a prompt reuses that leaves tokens(0, ...) after `length`.
  int probeFork(int length) { return probe(tokens(0, length) + tokens(90'000, 3)); }

  SavedPrompt save(const Tokens& prompt, const CacheRequestOptions& options = {}) {
    CacheRequest request = Rig::request(prompt, options);
    CacheLease lease = manager_.acquire(request).value();
    prefill(request, lease);
    return manager_.save(std::move(lease), "label");
  }

  // Unrelated requests of 12 tokens.
  void flood(int requests, const Tokens& sharedStart = {}) {
    for (int i = 0; i < requests; ++i) run(sharedStart + tokens(nextStranger_ += 100, 12));
  }

 private:
  static std::vector<uint64_t> sumsOf(const CacheRequest& request, const Tokens& guesses = {}) {
    std::vector<uint64_t> sums{request.options().root.words[0] + 1};
    for (const int32_t token : Tokens(request.tokens().begin(), request.tokens().end()) + guesses) {
      const auto& marks = request.options().media;
      const auto mark = std::ranges::find(marks, std::ssize(sums) - 1, &MediaMark::position);
      sums.push_back(sums.back() * 1'000'003 + token + 1 + (mark != marks.end() ? mark->digest.words[3] : 0));
    }
    return sums;
  }

  uint64_t* at(int pool, int block) { return &state_[pool].at(block * kPage); }

  // A draft slot is a checksum of the prefix up to the token after it. Those past the request's end are rubbish.
  void runHead(const CacheRequest& request, CacheLease& lease, int end, const std::vector<uint64_t>& sums) {
    const int known = std::min(end, request.length() - 1);
    for (int slot = 0; slot < end; ++slot) {
      uint64_t& cell = at(layout_.draftPool(), static_cast<int>(lease.draftPages()[slot / kPage]))[slot % kPage];
      const uint64_t right = slot < known ? sums[slot + 2] + layout_.draft.digest.words[0] : 0;
      if (slot >= lease.drafted()) cell = right;
      ASSERT_EQ(cell, right) << "wrong draft state at " << slot;
    }
    lease.setDrafted(known);
    if (!layout_.recurrent()) return;
    const auto row = [&](int slot) { return lease.hiddenRow(slot).data(); };
    ASSERT_TRUE(lease.computed() == 0 || std::memcmp(row(lease.slot()), &sums[lease.computed()], sizeof sums[0]) == 0)
        << "wrong hidden row";
    for (const SnapshotOrder& order : lease.snapshots())
      std::memcpy(row(order.slot), &sums[order.length], sizeof sums[0]);
    std::memcpy(row(lease.slot()), &sums[end], sizeof sums[0]);
  }

  void attend(std::span<const PageId> table, int group, int position, const std::vector<uint64_t>& sums) {
    const WindowGroup& window = layout_.groups[group].window;
    const auto cell = [&](int token) -> uint64_t& {
      return at(group, static_cast<int>(table[token / kPage]))[token % kPage];
    };
    cell(position) = sums[position + 1];
    for (int seen = 0; seen < position; ++seen) {
      if (window.window > 0 && seen <= position - window.window && seen / kPage >= window.sinkPages) continue;
      ASSERT_EQ(cell(seen), sums[seen + 1]) << "token " << position << " sees wrong state at " << seen;
    }
  }

  void copy(int pool, int from, int to) override { std::memcpy(at(pool, to), at(pool, from), layout_.bytesOf(pool)); }
  void read(int pool, int block, std::span<std::byte> bytes) override {
    std::memcpy(bytes.data(), at(pool, block), bytes.size());
  }
  void write(int pool, int block, std::span<const std::byte> bytes) override {
    std::memcpy(at(pool, block), bytes.data(), bytes.size());
  }

  CacheLayout layout_;
  std::vector<std::vector<uint64_t>> state_;
  ContextCacheManager manager_;
  int nextStranger_ = 100'000;
};

// One process's time with a folder.
struct Restarted {
  Restarted(const TempDir& folder, const Pools& pools)
      : store({.folder = folder.path(), .maxBytes = 64 << 20, .queueBytes = 1 << 16}), rig(pools, {}, &store) {}

  DiskStore store;
  Rig rig;
};

// Runs a test for each kind of model.
inline void forEachModel(auto test) {
  int number = 0;
  for (const Pools& pools : {kDense, kSliding, kOnlySliding, kRecurrent, kHybrid, kEverything}) {
    SCOPED_TRACE("model " + std::to_string(number++));
    test(pools);
  }
}

}  // namespace reprise::testing::rig
