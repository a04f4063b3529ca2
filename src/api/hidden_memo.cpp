#include "api/hidden_memo.h"

#include <algorithm>
#include <utility>

#include "pipeline/runners/talker/prompt_row.h"

namespace reprise {

HiddenMemo::Keys HiddenMemo::keysOf(const Job& job) {
  Keys keys;
  BlockHash key = job.cache.root;
  int done = 0;
  for (const AttachmentRun& run : job.attachments.runs()) {
    key = chainHash(derivedHash(key, run.attachment->digest), std::span(job.prompt).subspan(done, run.end() - done));
    keys.push_back(key);
    done = run.end();
  }
  return keys;
}

KnownHidden HiddenMemo::find(const Job& job, const Keys& keys) {
  const std::lock_guard lock(mutex_);
  KnownHidden best;
  for (const Entry& entry : entries_) {
    const auto shared = static_cast<size_t>(std::ranges::mismatch(keys, entry.keys).in1 - keys.begin());
    const int computed = shared > 0 ? entry.channel->status().hiddenRows : 0;
    int rows = 0;
    for (const AttachmentRun& run : job.attachments.runs().first(shared)) {
      if (rows + run.count > computed) break;
      rows += run.count;
    }
    if (rows > best.rows) best = {entry.channel, rows};
  }
  return best;
}

void HiddenMemo::add(Keys keys, int rows, std::shared_ptr<const Channel> channel) {
  // A channel also holds its answer, so their number is bounded too.
  constexpr size_t kMostEntries = 64;
  if (rows > pipeline::kRememberedHiddenRows) return;
  const std::lock_guard lock(mutex_);
  // The turn before has nothing that this one will lack.
  entries_.remove_if(
      [&](const Entry& entry) { return std::ranges::mismatch(entry.keys, keys).in1 == entry.keys.end(); });
  entries_.push_front({std::move(keys), rows, std::move(channel)});
  int total = 0;
  size_t count = 0;
  entries_.remove_if([&](const Entry& entry) {
    return (total += entry.rows) > pipeline::kRememberedHiddenRows || ++count > kMostEntries;
  });
}

}  // namespace reprise
