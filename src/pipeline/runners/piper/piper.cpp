#include "pipeline/runners/piper/piper.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/stopwatch.h"
#include "formats/hub.h"
#include "pipeline/artifacts.h"
#include "pipeline/fields.h"
#include "pipeline/runners/piper/sentences.h"
#include "pipeline/runners/piper/voice.h"
#include "pipeline/runners/vocoder_stage.h"

namespace reprise::pipeline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultVoice = "en_US-ljspeech-medium";

float speedOf(const JsonField& field, float fallback) { return readNumber(field, 0.25F, 4, fallback); }

void checkConfig(const Json& json) {
  const JsonField config(json, "config");
  allowKeys(config, {"voice", "speaker", "speed", "noise_scale", "noise_w", "sentence_silence"});
  config["voice"].get<std::string>();
  speedOf(config["speed"], 1);
}

fs::path findVoice(const std::string& collection, const Json& config, const DownloadWatcher& watcher = {}) {
  if (std::error_code ignored; fs::is_regular_file(collection, ignored)) return collection;
  const std::string voice = JsonField(config, "config")["voice"].get<std::string>().value_or(kDefaultVoice);
  return resolveFiles(collection, {voice + ".onnx.json", voice + ".onnx"}, downloadCallback(watcher)).back();
}

// The voice speaks on a thread of its own, one sentence ahead of what is being sent. So a step is short and allocates
// nothing, although espeak-ng and ONNX Runtime do.
class PiperStage : public IStage {
 public:
  PiperStage(const fs::path& model, const StageInitContext& init)
      : voice_(model, JsonField(init.config, "config"), init.shared->threads()),
        speed_(speedOf(JsonField(init.config, "config")["speed"], 1)),
        members_(init.maxBatch),
        thread_([this] { speakAll(); }) {}

  ~PiperStage() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    thread_.join();
  }
  PiperStage(const PiperStage&) = delete;
  PiperStage& operator=(const PiperStage&) = delete;

  bool admit(const StageExecContext& ctx, std::string& /*reason*/) override {
    const std::lock_guard lock(mutex_);
    members_[ctx.slot.batchSlot] = {};
    requestedSpeed(ctx);
    return true;
  }

  void prepare(StageExecContext& ctx) override {
    const std::lock_guard lock(mutex_);
    Member& member = members_[ctx.slot.batchSlot];
    member = {.speed = requestedSpeed(ctx), .wake = &ctx.wake};
    member.sentence.reserve(kMaxSentenceBytes);
  }

  StageStatus step(StageExecContext& ctx) override {
    const std::lock_guard lock(mutex_);
    Member& member = members_[ctx.slot.batchSlot];
    if (member.error) std::rethrow_exception(member.error);
    if (member.phase == Phase::kSpoken && member.sending.empty()) {
      member.sending.swapIn(member.spoken);
      member.phase = Phase::kIdle;
    }
    if (member.phase == Phase::kIdle) queueSentence(member, ctx.in);

    if (!member.sending.empty()) {
      member.samples += member.sending.send(ctx.out, voice_.sampleRate());
      return StageStatus::kMore;
    }
    ctx.awaiting = member.phase != Phase::kIdle;
    return ctx.awaiting || !ctx.in.at("text").complete ? StageStatus::kBlocked : StageStatus::kDone;
  }

  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    stepInTurn(members, statuses);
  }

  void finish(StageExecContext& ctx, FinishReason /*reason*/) override {
    std::unique_lock lock(mutex_);
    Member& member = members_[ctx.slot.batchSlot];
    if (member.phase == Phase::kSpeaking) voice_.interrupt();
    changed_.wait(lock, [&] { return member.phase != Phase::kSpeaking; });
    member.phase = Phase::kIdle;
    member.sending = PendingAudio();
    member.spoken = std::vector<float>();
  }

  Json diagnostics(const RequestSlot& slot) const override {
    const std::lock_guard lock(mutex_);
    const Member& member = members_[slot.batchSlot];
    return {{"sample_rate", voice_.sampleRate()},
            {"sentences", member.sentences},
            {"audio_seconds", static_cast<double>(member.samples) / voice_.sampleRate()},
            {"synthesis_seconds", member.seconds}};
  }

 private:
  enum class Phase { kIdle, kQueued, kSpeaking, kSpoken };

  struct Member {
    float speed = 1;
    const std::function<void()>* wake = nullptr;
    Phase phase = Phase::kIdle;
    uint64_t ticket = 0;  // the earliest is spoken first
    std::string sentence;
    std::vector<float> spoken;
    std::exception_ptr error;
    PendingAudio sending;

    int sentences = 0;
    size_t samples = 0;
    double seconds = 0;
  };

  float requestedSpeed(const StageExecContext& ctx) const {
    const Json params = jsonInput(ctx.in, "params");
    return speedOf(JsonField(params)["speed"], speed_);
  }

  void queueSentence(Member& member, PortBindings& in) {
    const PortValue& text = in.at("text");
    const size_t length = firstSentence(text.text(), text.complete);
    if (length == 0) return;
    member.sentence = text.text().substr(0, length);
    in.consume("text", static_cast<int64_t>(length));
    member.phase = Phase::kQueued;
    member.ticket = nextTicket_++;
    changed_.notify_all();
  }

  Member* firstQueued() {
    const auto first = std::ranges::min_element(
        members_, {}, [](const Member& member) { return std::pair(member.phase != Phase::kQueued, member.ticket); });
    return first->phase == Phase::kQueued ? &*first : nullptr;
  }

  void speakAll() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return closing_ || firstQueued() != nullptr; });
      if (closing_) return;
      Member& member = *firstQueued();
      member.phase = Phase::kSpeaking;
      voice_.resume();
      lock.unlock();

      const Stopwatch watch;
      std::vector<float> samples;
      std::exception_ptr error;
      try {
        samples = voice_.speak(member.sentence, member.speed);
      } catch (...) {
        error = std::current_exception();
      }

      lock.lock();
      member.sentences += samples.empty() ? 0 : 1;
      member.seconds += watch.seconds();
      member.spoken = std::move(samples);
      member.error = error;
      member.phase = Phase::kSpoken;
      (*member.wake)();  // under the lock, so that `finish` cannot return first
      changed_.notify_all();
    }
  }

  Voice voice_;
  float speed_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Member> members_;
  uint64_t nextTicket_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace

Runner piperRunner() {
  return {.create =
              [](const StageInitContext& init) {
                const fs::path model = findVoice(init.artifactDir.string(), init.config);
                init.shared->claimMemory(Voice::memoryNeed(model));
                return std::make_unique<PiperStage>(model, init);
              },
          .inputs = {{"text", PortKind::kText, true}, {"params", PortKind::kRequest}},
          .outputs = {{"pcm", PortKind::kAudio}},
          .needsArtifact = true,
          .checkConfig = checkConfig,
          .fetch = [](const std::string& name, const Json& config,
                      const DownloadWatcher& watcher) { return findVoice(name, config, watcher).parent_path(); }};
}

}  // namespace reprise::pipeline
