#include "cache/cache_state.h"

#include <string_view>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "cache/lease_state.h"
#include "cache/reuse_config.h"

namespace reprise {
namespace {

CacheLayout checked(CacheLayout layout) {
  bool valid =
      layout.pageSize > 0 && layout.context > 0 && layout.maxRun > 0 && (layout.groupCount() > 0 || layout.recurrent());
  for (const CacheLayout::Group& group : layout.groups) valid = valid && group.pages > 0;
  if (!valid) fail(ErrorKind::kInternal, "the cache needs at least one pool, and sizes above 0.");
  return layout;
}

size_t blockCount(const CacheLayout& layout) {
  size_t count = 0;
  for (int pool = 0; pool < layout.poolCount(); ++pool) count += layout.blocksOf(pool);
  return count;
}

}  // namespace

std::string sequenceOf(int length) { return fmt::format("a sequence of {} tokens", withCommas(length)); }

CacheState::CacheState(CacheLayout cacheLayout, const BlockReuseConfig& reuseConfig, BlockStorage& blockStorage,
                       DiskStore* diskStore)
    : layout(checked(std::move(cacheLayout))),
      config(reuseConfig),
      storage(blockStorage),
      draftCheckpoints(layout, storage),
      disk(diskStore != nullptr ? std::make_optional<DiskTier>(*diskStore, layout, storage, draftCheckpoints)
                                : std::nullopt),
      blocks(layout, disk ? &*disk : nullptr),
      conversations(blocks, config.maxNumTurns, blockCount(layout)) {
  validate(config);
}

void CacheState::failToFit(std::string_view what, int pool) const {
  const bool slots = pool == layout.slotPool();
  fail(ErrorKind::kCapacity, "{} does not fit the cache's {} {}. Raise {}{}.", what, withCommas(layout.blocksOf(pool)),
       slots ? "recurrent slots" : "pages", slots ? "--memory" : "--cache-pages or --memory",
       saved.empty() ? "" : ", or release a saved system prompt");
}

void CacheState::nameMedia(const CacheRequest& request) {
  if (mediaNames.worthSweeping()) {
    std::unordered_set<int32_t> used;
    const auto collect = [&](TokenSpan keys) {
      for (const int32_t key : keys) {
        if (key < 0) used.insert(key);
      }
    };
    for (const PrefixNode* node : blocks.tree().allNodes()) collect(node->tokens);
    for (const LeaseState* lease : leases) collect(lease->request().keys());
    mediaNames.keepOnly(used);
  }
  mediaNames.name(request);
}

}  // namespace reprise
