#include "pipeline/runners/whisper.h"

#include <array>
#include <deque>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "engine/speech/transcriber.h"
#include "media/resample.h"
#include "pipeline/fields.h"
#include "pipeline/layouts.h"

namespace reprise::pipeline {
namespace {

// Other keys are left alone, for a request's params may be meant for several stages.
TranscribeOptions withOverrides(TranscribeOptions options, const JsonField& fields) {
  options.language = fields["language"].get<std::string>().value_or(options.language);
  options.prompt = fields["prompt"].get<std::string>().value_or(options.prompt);
  options.timestamps = fields["timestamps"].get<bool>().value_or(options.timestamps);
  if (const auto task = fields["task"].get<std::string>()) options.task = parseSpeechTask(*task);
  return options;
}

TranscriberConfig transcriberFor(const StageInitContext& init) {
  TranscriberConfig config = transcriberConfigOf(init.artifactDir.string(), init.shared->runtime);
  config.threads = init.shared->threads();
  config.streams = init.maxBatch;
  return config;
}

void checkAudio(const PortValue& audio) {
  if (audio.rows() == 0) return;
  requireMono(audio);
  if (audio.rate < kMinSampleRate || audio.rate > kMaxSampleRate) {
    fail(ErrorKind::kInvalidInput, "the input \"audio\" has {} samples a second, but must have from {} to {}.",
         audio.rate, kMinSampleRate, kMaxSampleRate);
  }
}

// Moves the samples of an input into a transcription, at Whisper's rate.
class AudioFeed {
 public:
  explicit AudioFeed(int rate) : resampler_(rate, Transcriber::kSampleRate) {}

  // As many as there are, and as fit.
  void move(PortBindings& in, Transcription& to) {
    for (;;) {
      waiting_ = waiting_.subspan(to.push(waiting_));
      if (!waiting_.empty()) return;
      const PortValue& audio = in.at("audio");
      if (audio.rows() > 0) {
        const auto [read, written] = resampler_.process(audio.as<float>(), buffer_);
        in.consume("audio", static_cast<int64_t>(read));
        waiting_ = std::span(buffer_).first(written);
        continue;
      }
      if (!audio.complete) return;
      waiting_ = std::span(buffer_).first(resampler_.drain(buffer_));
      if (waiting_.empty()) return to.endAudio();
    }
  }

 private:
  Resampler resampler_;
  std::array<float, 4096> buffer_{};
  std::span<const float> waiting_;  // in `buffer_`
};

class WhisperStage final : public IStage {
 public:
  explicit WhisperStage(const StageInitContext& init)
      : defaults_(readWhisperConfig(init.config)), transcriber_(transcriberFor(init)), members_(init.maxBatch) {
    transcriber_.check(defaults_);
    init.shared->claimMemory(transcriber_.memoryBytes());
  }

  void preallocate() override { transcriber_.load(); }

  bool admit(const StageExecContext& ctx, std::string& /*reason*/) override {
    const PortValue* audio = ctx.in.find("audio");
    transcriber_.check(optionsOf(ctx));
    if (audio != nullptr) checkAudio(*audio);
    Member& member = members_[ctx.slot.batchSlot];
    member.run = nullptr;
    member.whole = audio != nullptr;
    return true;
  }

  void prepare(StageExecContext& ctx) override {
    const PortValue& audio = ctx.in.at("audio");
    checkAudio(audio);
    Transcription& run = transcriber_.stream(ctx.slot.batchSlot);
    run.start(optionsOf(ctx));
    run.interruptWhen([&abandon = ctx.slot.abandon] { return abandon.requested(); });
    Member& member = members_[ctx.slot.batchSlot];
    member.run = &run;
    member.sentBytes = 0;
    member.feed.reset();
    if (audio.rows() == 0 || (member.whole && audio.rate == Transcriber::kSampleRate)) {
      run.setAudio(audio.as<float>());
    } else {
      member.feed.emplace(audio.rate);
    }
  }

  StageStatus step(StageExecContext& ctx) override {
    Member& member = members_[ctx.slot.batchSlot];
    if (member.feed) member.feed->move(ctx.in, *member.run);
    const Transcription::Progress progress = member.run->advance();
    const std::string_view unsent = std::string_view(member.run->transcript().text).substr(member.sentBytes);
    if (unsent.empty()) {
      if (progress == Transcription::Progress::kNeedsAudio) return StageStatus::kBlocked;
      return progress == Transcription::Progress::kDone ? StageStatus::kDone : StageStatus::kMore;
    }
    const size_t count = validUtf8Prefix(unsent.substr(0, ctx.out.room("text")));
    ctx.out.send("text", textValue(unsent.substr(0, count)));
    member.sentBytes += count;
    return StageStatus::kMore;
  }

  // Members take turns. The encoder, which takes most of the time, would gain nothing from a batch.
  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    stepInTurn(members, statuses);
  }

  Json diagnostics(const RequestSlot& slot) const override {
    const Transcription* run = members_[slot.batchSlot].run;
    return run != nullptr ? toJson(run->transcript()) : Json::object();
  }

 private:
  struct Member {
    bool whole = false;            // its audio came with the request
    Transcription* run = nullptr;  // once it is prepared
    size_t sentBytes = 0;
    std::optional<AudioFeed> feed;
  };

  TranscribeOptions optionsOf(const StageExecContext& ctx) const {
    return withOverrides(defaults_, JsonField(jsonInput(ctx.in, "params"), "params"));
  }

  TranscribeOptions defaults_;
  Transcriber transcriber_;
  std::deque<Member> members_;
};

}  // namespace

TranscribeOptions readWhisperConfig(const Json& config) {
  const JsonField fields(config, "config");
  allowKeys(fields, {"language", "task", "prompt", "timestamps"});
  return withOverrides({}, fields);
}

Runner whisperRunner() {
  return {.create = [](const StageInitContext& init) { return std::make_unique<WhisperStage>(init); },
          .inputs = {{"audio", PortKind::kAudio, true}, {"params", PortKind::kRequest}},
          .outputs = {{"text", PortKind::kText}},
          .needsArtifact = true,
          .checkConfig = readWhisperConfig};
}

}  // namespace reprise::pipeline
