// Drives the real manager as the engine does, through random traffic, beside a naive model of what it may reuse.
// REPRISE_SIMULATION_STEPS sets the length, and REPRISE_SIMULATION_SEED the first episode.
#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <unordered_set>

#include "base/error.h"
#include "base/numbers.h"
#include "cache/disk_store.h"
#include "cache/naive_state.h"
#include "cache/simulation_job.h"
#include "cache/simulation_setting.h"
#include "support/temp_dir.h"

namespace reprise::testing {
namespace {

constexpr int kMaxRunning = 4;
constexpr int kMaxAnswer = 8;

using Tally = std::map<std::string_view, int64_t>;

class Episode {
 public:
  Episode(int seed, Tally& tally) : dice_(seed), setting_(drawSetting(seed, dice_)), tally_(tally) {}

  void run() {
    start();
    // Files are slow.
    for (int left = disk_ ? 80 : 300; left > 0; --left) {
      if (jobs_.size() < 8 && dice_.oneIn(4)) arrive();
      for (int burst = dice_.oneIn(40) ? 3 : 0; burst > 0; --burst) arrive();
      disturb();
      step();
    }
    for (int left = 100 * kContext; !jobs_.empty(); --left) {
      require(left > 0, "every request finishes");
      step();
    }
    while (!saved_.empty()) releaseOneSaved();
    audit();
  }

 private:
  void start() {
    manager_.reset();
    disk_.reset();
    saved_.clear();
    promised_.clear();
    promisedDrafts_.clear();
    if (setting_.diskBytes > 0) disk_.emplace(DiskStoreOptions{dir_.path(), setting_.diskBytes, 1 << 20});
    state_.emplace(layout_);
    manager_.emplace(layout_, config_, *state_, disk_ ? &*disk_ : nullptr);
  }

  // A new prompt, a retry, a next turn, a prefix or a fork. With three tokens in all, chance matches are common too.
  Text drawPrompt() {
    Text text{.salt = dice_.oneIn(6) ? 1 : 0};
    int added = dice_.between(1, 30);
    if (!texts_.empty() && !dice_.oneIn(6)) {
      text = texts_[texts_.size() - dice_.between(1, std::min<int>(6, texts_.size()))];
      const int size = static_cast<int>(text.tokens.size());
      const std::array kept = {text.promptLength, size, dice_.between(1, size)};
      text.tokens.resize(dice_.anyOf(kept));
      added = dice_.oneIn(3) ? 0 : dice_.between(1, 12);
      if (dice_.oneIn(20)) text.salt = 1 - text.salt;
    }
    if (text.tokens.empty() || dice_.oneIn(5)) text.conversation = std::string(dice_.between(0, 3), 'c');
    for (; added > 0; --added) text.tokens.push_back(dice_.between(0, 2));
    text.promptLength = std::min<int>(text.tokens.size(), kContext - kMaxAnswer);
    text.tokens.resize(text.promptLength);
    return text;
  }

  void arrive() {
    const Text& prompt = texts_.emplace_back(drawPrompt());
    CacheRequestOptions options{.root = rootHash("naive", std::to_string(prompt.salt)),
                                .conversationId = prompt.conversation,
                                .warmUp = dice_.oneIn(20),
                                .drafts = layout_.hasDraft() && !dice_.oneIn(4)};
    if (dice_.oneIn(15)) options.lookup = LookupPolicy::kBypass;
    if (dice_.oneIn(6)) options.commit = CommitPolicy::kPrefillStateOnly;
    if (dice_.oneIn(15)) options.reuseLimit = dice_.between(0, prompt.promptLength - 1);
    options.lastMessageEnd = dice_.oneIn(2) ? dice_.between(0, prompt.promptLength) : 0;
    options.systemEnd = dice_.between(0, options.lastMessageEnd);
    if (dice_.oneIn(6)) options.otherPoints = {dice_.between(0, prompt.promptLength)};
    Job& job = jobs_.emplace_back(options, prompt, dice_.between(1, kMaxAnswer), layout_.pageSize);
    job.lazyHead = dice_.oneIn(3);
    job.saves = config_.enableReuse && !job.bypasses() && dice_.oneIn(20);
  }

  void disturb() {
    if (!jobs_.empty() && dice_.oneIn(12)) {
      Job& job = dice_.anyOf(jobs_);
      // A lease that is dropped with a run prepared is that of a failed step.
      if (job.lease && dice_.oneIn(4)) abandon(job);
      if (job.lease) interrupt(job);
      if (dice_.oneIn(2)) remove(job, "cancels");
    }
    if (!saved_.empty() && dice_.oneIn(40)) releaseOneSaved();
    if (disk_ && dice_.oneIn(20)) damageAFile();
    if (disk_ && dice_.oneIn(30)) {
      jobs_.clear();
      start();
      ++tally_["restarts"];
    }
  }

  void abandon(Job& job) {
    if (prepare(job, 1) == true) {
      const std::vector<Stamp> rubbish(kContext + 1);
      state_->compute(*job.lease, rubbish, 1 + job.lease->guess(2));
    }
    job.lease.reset();
    ++tally_["failed steps"];
  }

  void damageAFile() {
    disk_->flush();
    std::set<std::filesystem::path> files;
    for (const auto& file : std::filesystem::recursive_directory_iterator(dir_.path())) {
      if (file.is_regular_file()) files.insert(file.path());
    }
    if (files.empty()) return;
    const std::filesystem::path& file = dice_.anyOf(files);
    std::fstream(file).seekp(-1, std::ios::end).put('!');
    if (dice_.oneIn(3)) std::filesystem::remove(file);
    damaged_.push_back(file);
    ++tally_["damaged files"];
  }

  auto damagedFilesLeft() const {
    return std::ranges::count_if(damaged_, [](const auto& file) { return std::filesystem::exists(file); });
  }

  void releaseOneSaved() {
    require(manager_->releaseSaved(saved_.begin()->first), "a saved prompt can be released");
    saved_.erase(saved_.begin());
  }

  void remove(const Job& job, std::string_view why) {
    jobs_.remove_if([&](const Job& other) { return &other == &job; });
    ++tally_[why];
  }

  void interrupt(Job& job) {
    job.lease->interrupt();
    job.lease.reset();
    job.run = 0;
  }

  // Every pool can run the longest request alone, unless saved prompts take its room.
  template <class Call>
  auto unlessSavedPromptsFill(Call call) -> std::optional<decltype(call())> {
    try {
      return call();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kCapacity || saved_.empty()) throw;
      releaseOneSaved();
      return std::nullopt;
    }
  }
  std::optional<bool> prepare(Job& job, int count) {
    return unlessSavedPromptsFill([&] { return job.lease->prepare(count); });
  }

  std::vector<int> freeBlocks() const {
    std::vector<int> counts;
    for (int pool = 0; pool < layout_.poolCount(); ++pool) counts.push_back(manager_->usage(pool).free);
    return counts;
  }

  void admit() {
    auto running = std::ranges::count_if(jobs_, [](const Job& job) { return job.lease.has_value(); });
    bool blocked = false;
    for (Job& job : jobs_) {
      if (job.lease || manager_->awaitsPublisher(job.request) || blocked || running == kMaxRunning) continue;
      const std::vector<int> before = freeBlocks();
      const auto damagedBefore = damagedFilesLeft();
      const bool first = !job.request.history().admitted;
      auto lease = unlessSavedPromptsFill([&] { return manager_->acquire(job.request, dice_.between(0, 2)); });
      blocked = !lease || !*lease;
      if (lease && blocked) {
        // Damage shows only once there is a block to read into.
        const bool metDamage = damagedFilesLeft() < damagedBefore;
        require(running > 0 && (freeBlocks() == before || metDamage), "a request that must wait evicts nothing");
        ++tally_["waits"];
      }
      if (blocked) continue;
      job.lease = std::move(*lease);
      ++running;
      judgeHit(job, first);
    }
  }

  void judgeHit(Job& job, bool first) {
    const int reused = job.lease->computed();
    const int most = std::min(job.request.length() - 1, first ? job.request.options().reuseLimit : kContext);
    require(reused <= most, "the tokens whose logits are wanted run");
    require(reused == 0 || computed_.contains(job.stamps[reused]), "what is reused was published under this salt");
    verify(job);
    if (job.drafts())
      require(job.lease->drafted() >= reused - (layout_.recurrent() ? 1 : 0), "a hit brings draft state");
    if (job.drafts() && reused > 0) ++tally_["draft hits"];
    if (job.bypasses() || !config_.enableReuse) return require(reused == 0, "a bypass reads nothing");
    if (reused > 0) ++tally_["hits"];
    if (!first) return;

    const CacheExplanation& told = job.request.explanation();
    require(told.reusedTokens == reused && told.computedTokens == job.request.length() - reused &&
                told.matchedTokens >= reused && (told.source == ReuseSource::kNone) == (reused == 0),
            "the explanation tells what happened");
    require(told.matchedTokens == 0 || computed_.contains(job.stamps.at(told.matchedTokens)),
            "the explanation tells of no other salt");
    if (told.source == ReuseSource::kDisk) ++tally_["hits from disk"];
    if (job.drafts()) return judgeDraftHit(job, most);
    for (int length = most; setting_.roomy && length > 0; --length) {
      const auto isThis = [&](const auto& saved) { return saved.second == job.stamps[length]; };
      if (!promised_.contains(job.stamps[length]) && std::ranges::none_of(saved_, isThis)) continue;
      require(reused >= length, "with memory to spare, what the policy keeps is reused");
      ++tally_["promised hits"];
      break;
    }
  }

  void judgeDraftHit(const Job& job, int most) {
    const int replayed = layout_.recurrent() ? 0 : layout_.pageSize;
    for (int length = std::min(job.request.length(), most + replayed); setting_.roomy && length > 0; --length) {
      if (!promisedDrafts_.contains(job.stamps[length])) continue;
      require(job.lease->computed() >= length - replayed, "with memory to spare, draft state is reused");
      ++tally_["promised draft hits"];
      break;
    }
  }

  bool canEndAt(int length) const {
    return config_.partialReuse || layout_.recurrent() || length % layout_.pageSize == 0;
  }

  // What a request that has ended leaves for certain.
  void promise(const Job& job, int length) {
    if (job.bypasses() || !config_.enableReuse) return;
    const int prompt = job.request.promptLength();
    const bool whole = job.request.options().commit == CommitPolicy::kIncludingGeneratedTokens;
    const int end = whole ? length : prompt;
    const auto add = [&](int point) {
      if (canEndAt(point)) promised_.insert(job.stamps[point]);
      if (!job.drafts()) return;
      const int matched = layout_.recurrent() ? point : point - point % layout_.pageSize;
      // A request never held the windows before its own start, which is where a replay of this page would begin.
      const bool replaysEarlier =
          layout_.hasWindows() && !layout_.recurrent() && matched == job.request.explanation().reusedTokens;
      if (!replaysEarlier) promisedDrafts_.insert(job.stamps[matched]);
    };
    for (int point = 1; layout_.plain() && point <= end; ++point) add(point);
    if (config_.snapshots == SnapshotMode::kAuto && config_.policy != BlockReusePolicy::kPerConversation) {
      add(prompt - 1);
      if (whole) add(length);
    }
  }

  void grant() {
    for (Job& job : jobs_) {
      if (!job.lease || dice_.oneIn(10)) continue;
      const int most = std::min(layout_.maxRun, job.request.length() - job.lease->computed());
      const int count = dice_.oneIn(3) ? dice_.between(1, most) : most;
      while (job.lease && job.run == 0) {
        const std::optional<bool> fits = prepare(job, count);
        if (fits == true) job.run = count;
        if (fits != false) continue;
        interrupt(
            *std::find_if(jobs_.rbegin(), jobs_.rend(), [](const Job& other) { return other.lease.has_value(); }));
        ++tally_["pre-emptions"];
      }
    }
    for (Job& job : jobs_) {
      if (job.run == 0) continue;
      int granted = job.lease->guess(dice_.between(0, 4));
      if (dice_.oneIn(2)) granted = job.lease->guess(dice_.between(0, 8));
      for (; granted > 0; --granted) job.guesses.push_back(dice_.between(0, 2));
    }
  }

  void save(Job& job) {
    try {
      const SavedPrompt prompt = manager_->save(std::move(*job.lease), "saved");
      saved_[prompt.digest] = canEndAt(job.request.length()) ? job.stamps.back() : 0;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kCapacity || setting_.roomy) throw;
    }
    remove(job, "saved prompts");
  }

  void complete(Job& job) {
    const int begin = job.lease->computed();
    const int rowsEnd = begin + job.rows();
    const int accepted = dice_.between(0, static_cast<int>(job.guesses.size()));
    const int end = begin + std::exchange(job.run, 0) + accepted;
    const bool samples = end >= job.request.length();
    for (int i = 0; i < accepted; ++i) job.append(job.guesses[i]);
    if (samples && !job.saves) job.append(dice_.between(0, 2));
    tally_["accepted guesses"] += accepted;
    tally_["rewinds"] += end < rowsEnd ? 1 : 0;
    job.guesses.clear();
    const bool lags = begin >= job.request.promptLength() && (job.lazyHead || dice_.oneIn(3));
    if (job.drafts())
      state_->draft(*job.lease, job.stamps, lags ? 0 : std::min(end, job.request.length() - 1), rowsEnd);
    job.lease->advance(accepted);
    require(job.lease->computed() == end, "a lease advances by its run");
    const bool whole = job.request.options().commit == CommitPolicy::kIncludingGeneratedTokens;
    const int published = job.bypasses() ? 0 : whole ? end : std::min(end, job.request.promptLength());
    for (int length = begin + 1; length <= published; ++length) computed_.insert(job.stamps[length]);
    if (!samples) return;

    if (job.saves) return save(job);
    if (job.request.length() < job.request.maxLength() && !dice_.oneIn(20)) return;
    if (job.drafts()) state_->draft(*job.lease, job.stamps, end, end);
    job.lease->finish();
    promise(job, end);
    const std::span<const int32_t> tokens = job.request.tokens();
    texts_.push_back(
        {job.salt, {tokens.begin(), tokens.end()}, job.request.promptLength(), job.request.options().conversationId});
    remove(job, "answers");
  }

  void step() {
    admit();
    grant();
    audit();
    for (Job& job : jobs_) {
      if (job.run == 0) continue;
      const std::vector<Stamp> stamps = job.stampsWithGuesses();
      state_->compute(*job.lease, stamps, job.rows());
      if (job.drafts()) state_->writeRows(*job.lease, stamps, job.lease->computed() + job.rows());
    }
    for (Job& job : jobs_) {
      if (job.run > 0) state_->verify(*job.lease, job.stampsWithGuesses(), job.rows());
    }
    for (auto next = jobs_.begin(); next != jobs_.end();) {
      if (Job& job = *next++; job.run > 0) complete(job);
    }
    audit();
    manager_->checkInvariants();
    // So that the seed alone decides what a small disk drops.
    if (disk_) disk_->flush();
    ++tally_["steps"];
  }

  // Calls `visit` with each block that a job holds in a pool, and whether its run writes there.
  template <class Visit>
  void visitBlocks(const Job& job, int pool, Visit visit) const {
    if (pool == layout_.slotPool()) {
      visit(job.lease->slot(), true);
      if (job.run == 0) return;
      for (const SnapshotOrder& order : job.lease->snapshots()) visit(order.slot, true);
      return;
    }
    const bool draft = pool == layout_.draftPool();
    const int written = draft ? job.lease->drafted() : job.lease->computed();
    int page = 0;
    for (const PageId id : draft ? job.lease->draftPages() : job.lease->pages(pool)) {
      if (id != kNoPage) visit(static_cast<int>(id), page >= written / layout_.pageSize);
      ++page;
    }
  }

  void audit() {
    for (int pool = 0; pool < layout_.poolCount(); ++pool) {
      std::vector<int> holders(layout_.blocksOf(pool));
      std::vector<int> writable;
      int held = 0;
      bool idle = saved_.empty();
      for (const Job& job : jobs_) {
        if (!job.lease) continue;
        idle = false;
        visitBlocks(job, pool, [&](int block, bool writes) {
          held += holders.at(block)++ == 0 ? 1 : 0;
          if (writes) writable.push_back(block);
        });
      }
      for (const int block : writable) require(holders[block] == 1, "no block is shared while writable");
      const PoolUsage usage = manager_->usage(pool);
      require(usage.free + usage.cached + usage.held == layout_.blocksOf(pool), "no block is lost");
      require(usage.held >= held, "no block that is held can be evicted");
      require(usage.held == 0 || !idle, "no block is leaked");
      // Past this, the next step might evict, and no hit is certain.
      if (usage.free < kContext) setting_.roomy = false;
    }
    for (Job& job : jobs_) {
      if (job.lease) verify(job);
    }
  }

  void verify(Job& job) {
    state_->verify(*job.lease, job.stamps, 0);
    if (job.drafts()) state_->verifyDraft(*job.lease, job.stamps);
  }

  Dice dice_;
  Setting setting_;
  const CacheLayout& layout_ = setting_.layout;
  const BlockReuseConfig& config_ = setting_.config;
  Tally& tally_;
  TempDir dir_;
  std::optional<DiskStore> disk_;
  std::optional<NaiveState> state_;
  std::optional<ContextCacheManager> manager_;
  std::list<Job> jobs_;  // oldest first
  std::vector<Text> texts_;
  std::vector<std::filesystem::path> damaged_;
  std::map<BlockHash, Stamp> saved_;
  std::unordered_set<Stamp> computed_;  // every prefix that may have been published
  std::unordered_set<Stamp> promised_;  // those that must hit while nothing is evicted
  std::unordered_set<Stamp> promisedDrafts_;
};

int fromEnvironment(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

TEST(Simulation, TheManagerAgreesWithANaiveModel) {
  const int steps = fromEnvironment("REPRISE_SIMULATION_STEPS", 20'000);
  Tally tally;
  for (int seed = fromEnvironment("REPRISE_SIMULATION_SEED", 0); tally["steps"] < steps; ++seed) {
    ASSERT_NO_THROW(Episode(seed, tally).run()) << "with REPRISE_SIMULATION_SEED=" << seed;
  }
  for (const auto& [event, count] : tally) fmt::print("{:>12} {}\n", withCommas(count), event);
  if (steps < 20'000) return;
  for (const char* event : {"answers", "cancels", "pre-emptions", "waits", "failed steps", "saved prompts", "restarts",
                            "damaged files", "hits", "hits from disk", "promised hits", "accepted guesses", "rewinds",
                            "draft hits", "promised draft hits"}) {
    EXPECT_GT(tally[event], 0) << event;
  }
}

}  // namespace
}  // namespace reprise::testing
