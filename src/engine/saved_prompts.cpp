#include "engine/saved_prompts.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/log.h"

namespace reprise {
namespace {

// The text of a prompt does not tell its attachments apart.
BlockHash rootOf(const Sequence& sequence) {
  BlockHash root = sequence.request().options().root;
  for (const AttachmentRun& run : sequence.attachments().runs()) root = derivedHash(root, run.attachment->digest);
  return root;
}

}  // namespace

void SavedPrompts::save(Sequence& sequence) { record(sequence, sequence.save(cache_)); }

void SavedPrompts::screen(Sequence& sequence) {
  const CacheRequest& request = sequence.request();
  if (std::optional<SavedPrompt> pin = cache_.findSaved(request.digest(request.length()))) {
    record(sequence, std::move(*pin));
    sequence.end(FinishReason::kLength);
  } else if (!entries_.empty() && entryOf(sequence) == entries_.end() && !hasRoomFor(request.length())) {
    sequence.abort(
        {ErrorKind::kCapacity, "saved prompts would hold over half the cache. Release one, or raise --memory."});
    // A request that asks for the saving only hears of its own answer.
    if (!std::exchange(warned_, true)) logWarning("the cache has no room to pin further system prompts.");
  }
}

// Counts a page that prompts share once for each.
bool SavedPrompts::hasRoomFor(int length) const {
  for (int pool = 0; pool < layout_.poolCount(); ++pool) {
    const auto blocksOf = [&](size_t tokens) { return layout_.peakBlocks(pool, static_cast<int>(tokens), 1); };
    int64_t pinned = blocksOf(length);
    for (const Entry& entry : entries_) pinned += blocksOf(entry.pins[0].tokens.size()) + std::ssize(entry.pins) - 1;
    if (pinned > layout_.blocksOf(pool) / 2) return false;
  }
  return true;
}

std::vector<SavedPrompts::Entry>::iterator SavedPrompts::entryOf(const Sequence& sequence) {
  return std::ranges::find_if(entries_, [&, root = rootOf(sequence)](const Entry& entry) {
    return entry.root == root && entry.text == sequence.saveAs();
  });
}

void SavedPrompts::record(const Sequence& sequence, SavedPrompt pin) {
  auto entry = entryOf(sequence);
  if (entry == entries_.end()) {
    entry = entries_.insert(entry, Entry{rootOf(sequence), *sequence.saveAs(), {}});
  }
  if (std::ranges::count(entry->pins, pin.digest, &SavedPrompt::digest) > 0) return;
  entry->pins.push_back(std::move(pin));
  std::ranges::sort(entry->pins, std::greater(), [](const SavedPrompt& each) { return each.tokens.size(); });
}

std::vector<SystemPromptKVCache> SavedPrompts::list() const {
  std::vector<SystemPromptKVCache> prompts;
  prompts.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const SavedPrompt& whole = entry.pins.front();
    prompts.push_back({entry.text, whole.tokens, {toHex(whole.digest), whole.bytes}});
  }
  return prompts;
}

bool SavedPrompts::release(std::string_view id) {
  const auto found = std::ranges::find(entries_, id, [](const Entry& entry) { return toHex(entry.pins[0].digest); });
  if (found == entries_.end()) return false;
  const std::vector<SavedPrompt> pins = std::move(found->pins);
  entries_.erase(found);
  for (const SavedPrompt& pin : pins) {
    const auto shares = [&](const Entry& other) {
      return std::ranges::count(other.pins, pin.digest, &SavedPrompt::digest) > 0;
    };
    if (std::ranges::none_of(entries_, shares)) cache_.releaseSaved(pin.digest);
  }
  return true;
}

}  // namespace reprise
