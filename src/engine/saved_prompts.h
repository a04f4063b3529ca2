#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/context_cache_manager.h"
#include "engine/sequence.h"
#include "reprise/cache.h"

namespace reprise {

// Which system prompt each of the cache's pins belongs to. A prompt may have several: one for all its tokens, and one
// for those that no text after it can change.
class SavedPrompts {
 public:
  SavedPrompts(ContextCacheManager& cache, CacheLayout layout) : cache_(cache), layout_(std::move(layout)) {}

  // For a sequence with `saveAs`. Pins the prompt that it has computed, and ends it.
  void save(Sequence& sequence);
  // Before it starts. Ends it at once if its prompt is pinned already, or would leave requests too little room.
  void screen(Sequence& sequence);

  std::vector<SystemPromptKVCache> list() const;
  // False if no prompt has this id.
  bool release(std::string_view id);

 private:
  struct Entry {
    BlockHash root;  // with its attachments
    std::string text;
    std::vector<SavedPrompt> pins;  // the longest first
  };

  std::vector<Entry>::iterator entryOf(const Sequence& sequence);
  bool hasRoomFor(int length) const;
  void record(const Sequence& sequence, SavedPrompt pin);

  ContextCacheManager& cache_;
  CacheLayout layout_;
  std::vector<Entry> entries_;
  bool warned_ = false;
};

}  // namespace reprise
