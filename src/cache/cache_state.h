#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/block_cache.h"
#include "cache/context_cache_manager.h"
#include "cache/conversations.h"
#include "cache/disk_tier.h"
#include "cache/media_names.h"

namespace reprise {

struct PinnedPrompt {
  SavedPrompt prompt;
  std::vector<BlockRef> blocks;  // held
};

// "a sequence of 9,120 tokens"
std::string sequenceOf(int length);

// What the manager and its leases share.
struct CacheState {
  CacheState(CacheLayout cacheLayout, const BlockReuseConfig& reuseConfig, BlockStorage& blockStorage,
             DiskStore* diskStore);

  // For what lacks a block even with the pools to itself.
  [[noreturn]] void failToFit(std::string_view what, int pool) const;
  // Makes the request's keys comparable with the tree's and with those of the leases.
  void nameMedia(const CacheRequest& request);
  void checkInvariants() const;

  const CacheLayout layout;
  const BlockReuseConfig config;
  BlockStorage& storage;
  DraftCheckpoints draftCheckpoints;
  std::optional<DiskTier> disk;
  BlockCache blocks;
  Conversations conversations;
  MediaNames mediaNames;
  std::vector<LeaseState*> leases;
  std::vector<PinnedPrompt> saved;
  int slotsOfGuesses = 0;
  uint64_t epoch = 0;  // advances with anything but a decode step
};

}  // namespace reprise
