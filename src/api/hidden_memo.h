#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/channel.h"
#include "engine/job.h"

namespace reprise {

// The hidden states of the latest prompts that were spoken to. The context cache holds none, so without these each turn
// of a conversation would compute all its earlier clips again. Any thread may call it.
class HiddenMemo {
 public:
  // One for each run of the job's attachments, which names all that its rows depend on.
  using Keys = std::vector<BlockHash>;
  static Keys keysOf(const Job& job);

  // The rows of as many leading runs as an earlier job has computed.
  KnownHidden find(const Job& job, const Keys& keys);
  // The channel may have yet to get its rows.
  void add(Keys keys, int rows, std::shared_ptr<const Channel> channel);

 private:
  struct Entry {
    Keys keys;
    int rows = 0;
    std::shared_ptr<const Channel> channel;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
};

}  // namespace reprise
