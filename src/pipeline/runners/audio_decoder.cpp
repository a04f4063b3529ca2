#include "pipeline/runners/audio_decoder.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/error.h"
#include "base/stopwatch.h"
#include "formats/checkpoint.h"
#include "models/sound/audio_decoder.h"
#include "pipeline/fields.h"
#include "pipeline/runners/signal_chain.h"
#include "pipeline/runners/vocoder_stage.h"

namespace reprise::pipeline {
namespace {

constexpr int kMaxAudioChannels = 2;

int readPieceFrames(const Json& config) {
  const JsonField fields(config, "config");
  allowKeys(fields, {"piece_frames"});
  // The longest video that the model makes is one piece, so that no frame is computed twice.
  return readWhole(fields["piece_frames"], 1, 4096, 640);
}

Checkpoint openAudioVae(const std::filesystem::path& folder) {
  std::error_code ignored;
  return openCheckpoint(std::filesystem::is_directory(folder / "audio_vae", ignored) ? folder / "audio_vae" : folder);
}

class AudioDecoderStage final : public IStage {
 public:
  explicit AudioDecoderStage(const StageInitContext& init)
      : AudioDecoderStage(init, buildAudioDecoder(openAudioVae(init.artifactDir), vocoderPrecision(*init.shared))) {}

  uint64_t bytes() const { return chain_.bytes(*backend_) + sizeof(float) * pieceSamples() * members_.size(); }

  void preallocate() override {
    chain_.load(*backend_);
    for (Member& member : members_) member.audio.reserve(pieceSamples());
  }

  bool admit(const StageExecContext& ctx, std::string& /*reason*/) override {
    Member& member = members_[ctx.slot.batchSlot];
    member.channels = 0;
    member.decoded = 0;
    member.seconds = 0;
    member.audio.start(0, 1);
    return true;
  }

  void prepare(StageExecContext& ctx) override {
    const PortValue& latents = ctx.in.at("latents");
    if (latents.shape.size() != 3 || latents.rows() < 1 || latents.rows() > kMaxAudioChannels || latents.shape[1] < 0 ||
        latents.shape[2] != chain_.inputWidth() || latents.elementBytes != sizeof(float)) {
      fail(ErrorKind::kInvalidInput, "the input \"latents\" must be [1 or 2 channels, frames, {}] of floats.",
           chain_.inputWidth());
    }
    if (!std::ranges::all_of(latents.as<float>(), [](float value) { return std::isfinite(value); })) {
      fail(ErrorKind::kInvalidInput, "the input \"latents\" holds infinity or NaN. Check the stage that made it.");
    }
    members_[ctx.slot.batchSlot].channels = static_cast<int>(latents.rows());
  }

  StageStatus step(StageExecContext& ctx) override {
    Member& member = members_[ctx.slot.batchSlot];
    if (member.audio.empty()) {
      const PortValue& latents = ctx.in.at("latents");
      if (member.decoded == latents.shape[1]) return StageStatus::kDone;
      if (!decodePiece(latents, member, ctx.slot.abandon)) return StageStatus::kMore;
    }
    member.audio.send(ctx.out, sampleRate_);
    return StageStatus::kMore;
  }

  // Members take turns: one piece has thousands of frames to share each weight.
  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    stepInTurn(members, statuses);
  }

  Json diagnostics(const RequestSlot& slot) const override {
    const Member& member = members_[slot.batchSlot];
    return {{"sample_rate", sampleRate_},
            {"channels", member.channels},
            {"audio_seconds", static_cast<double>(member.decoded * chain_.outputWidth()) / sampleRate_},
            {"synthesis_seconds", member.seconds}};
  }

 private:
  struct Member {
    int channels = 0;
    int64_t decoded = 0;  // frames
    double seconds = 0;
    PendingAudio audio;
  };

  AudioDecoderStage(const StageInitContext& init, AudioDecoder model)
      : sampleRate_(model.sampleRate),
        pieceFrames_(init.maxSeq > 0 ? std::min(init.maxSeq, readPieceFrames(init.config))
                                     : readPieceFrames(init.config)),
        backend_(vocoderBackend(*init.shared)),
        chain_({std::move(model.signal)}, pieceFrames_),
        members_(init.maxBatch) {}

  size_t pieceSamples() const { return size_t{kMaxAudioChannels} * pieceFrames_ * chain_.outputWidth(); }

  // The model is mono, so each channel goes through on its own. False where that was abandoned.
  bool decodePiece(const PortValue& latents, Member& member, const AbandonToken& abandon) {
    const Stopwatch watch;
    const int count = static_cast<int>(std::min<int64_t>(latents.shape[1] - member.decoded, pieceFrames_));
    member.audio.start(int64_t{count} * chain_.outputWidth(), member.channels);
    for (int channel = 0; channel < member.channels; ++channel) {
      const auto rows = chain_.run(latents.slice(channel, 1).as<float>(), member.decoded, count, abandon);
      if (!rows) {
        member.audio.start(0, 1);
        return false;
      }
      member.audio.fill(channel, *rows);
    }
    member.decoded += count;
    member.seconds += watch.seconds();
    return true;
  }

  int sampleRate_;
  int pieceFrames_;
  std::unique_ptr<Backend> backend_;
  SignalChain chain_;
  std::vector<Member> members_;
};

}  // namespace

Runner audioDecoderRunner() {
  return vocoderRunner<AudioDecoderStage>({"latents", PortKind::kHidden, true, true}, readPieceFrames);
}

}  // namespace reprise::pipeline
