#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "models/video/denoiser.h"
#include "models/video/video_decoder.h"
#include "pipeline/fields.h"
#include "pipeline/runners/stage_model.h"
#include "pipeline/runners/video/clip.h"
#include "pipeline/runners/video/modulation_table.h"
#include "pipeline/runners/video/stages.h"

namespace reprise::pipeline {
namespace {

using video::Clip;
using video::Denoiser;
using video::Modality;

Clip readDenoiserConfig(const Json& config) {
  const JsonField fields(config, "config");
  allowKeys(fields, video::kClipKeys);
  return video::readClip(fields);
}

StepLimits blockLimits(const Clip& clip, int patchSide, int textRows) {
  // Fifteen seconds of the largest canvas that the model knows are 106,000 rows.
  constexpr int kMostRows = 1 << 17;
  video::checkClip(clip, patchSide, clip);
  const int64_t patches = int64_t{clip.latentFrames()} * (clip.height / patchSide) * (clip.width / patchSide);
  if (patches > kMostRows || video::sequenceOf(clip, patchSide, textRows).rows() > kMostRows) {
    fail(ErrorKind::kCapacity,
         "the clip has {} patches, which with its text and sound pass {} rows. Ask for a smaller one.",
         withCommas(patches), withCommas(kMostRows));
  }
  StepLimits limits = oneSequenceOf(video::sequenceOf(clip, patchSide, textRows).rows());
  limits.slots = 1;
  return limits;
}

// The latents live in the inputs of the blocks, and move there from noise to the clip.
class DenoiserStage final : public VideoStage {
 public:
  explicit DenoiserStage(const StageInitContext& init)
      : VideoStage(init),
        most_(readDenoiserConfig(init.config)),
        model_(video::buildDenoiser(init.artifactDir / "transformer", precisionOf(init.shared->runtime.weights))),
        patchSide_(model_.patch * video::readLatentScale(init.artifactDir / "vae")),
        schedules_{video::NoiseSchedule::read(init.artifactDir / "scheduler"),
                   video::NoiseSchedule::read(init.artifactDir / "audio_scheduler")},
        refiner_(std::move(model_.refiner), oneSequenceOf(promptLimit(init))),
        blocks_(std::move(model_.blocks), blockLimits(most_, patchSide_, promptLimit(init))),
        table_(model_, backend(), schedules_, most_.steps(),
               backend().measure(blocks_.program(), blocks_.limits()).perBlock.back()) {}

  uint64_t memoryBytes() const override {
    return refiner_.bytes(backend()) + blocks_.bytes(backend()) + table_.memoryBytes() +
           (videoFloats(most_) + audioFloats(most_)) * sizeof(float);
  }

  bool admit(const StageExecContext& ctx, std::string& /*reason*/) override {
    clipOf(ctx);
    sequence_ = {};
    return true;
  }

  void prepare(StageExecContext& ctx) override {
    const PortValue& hidden = ctx.in.at("hidden");
    checkHidden(hidden);
    clip_ = clipOf(ctx);
    if (!clip_.seed) clip_.seed = std::random_device()();
    sequence_ = video::sequenceOf(clip_, patchSide_, static_cast<int>(hidden.rows()));
    done_ = 0;
    sendProgress(ctx, 0, clip_.steps());
    const auto abandoned = [&] { return ctx.slot.abandon.requested(); };
    layOutRows();
    drawNoise();
    if (table_.compute(clip_.steps(), abandoned)) refineText(hidden, abandoned);
  }

  StageStatus step(StageExecContext& ctx) override {
    blocks_.executable().writeState(blocks_.program().recurrentPool(), 0, table_.at(done_));
    if (!blocks_.step([&] { return ctx.slot.abandon.requested(); })) return StageStatus::kMore;
    advance(Denoiser::kAudio, Denoiser::kAudioVelocity, schedules_.audio, sequence_.firstAudioRow(),
            sequence_.firstVideoRow());
    advance(Denoiser::kPatch, Denoiser::kPatchVelocity, schedules_.video, sequence_.firstVideoRow(), sequence_.rows());
    sendProgress(ctx, ++done_, clip_.steps());
    if (done_ < clip_.steps()) return StageStatus::kMore;
    publish(ctx.out);
    return StageStatus::kDone;
  }

  Json diagnostics(const RequestSlot& /*slot*/) const override {
    if (sequence_.rows() == 0) return Json::object();
    return {{"width", clip_.width},
            {"height", clip_.height},
            {"num_frames", clip_.frames},
            {"num_inference_steps", clip_.levels},
            {"seed", clip_.seed.value_or(0)},
            {"rows", sequence_.rows()},
            {"steps_done", done_}};
  }

 private:
  struct Latent {
    int frame;
    int y;
    int x;
    int channel;
  };

  size_t videoFloats(const Clip& clip) const {
    const video::Sequence sequence = video::sequenceOf(clip, patchSide_, 0);
    return static_cast<size_t>(sequence.rows() - sequence.firstVideoRow()) * model_.videoChannels * model_.patch *
           model_.patch;
  }
  size_t audioFloats(const Clip& clip) const {
    return static_cast<size_t>(clip.audioFrames()) * video::kSoundChannels * model_.audioChannels;
  }
  int latentHeight() const { return sequence_.lines * model_.patch; }
  int latentWidth() const { return sequence_.columns * model_.patch; }

  void load(const LoadProgress& progress) override {
    refiner_.load(backend(), progress);
    blocks_.load(backend(), progress);
    table_.allocate();
    video_.resize(videoFloats(most_));
    audio_.resize(audioFloats(most_));
  }

  Clip clipOf(const StageExecContext& ctx) const {
    const Clip clip = video::readClip(JsonField(jsonInput(ctx.in, "params"), "params"), most_);
    video::checkClip(clip, patchSide_, most_);
    return clip;
  }

  void checkHidden(const PortValue& hidden) const {
    const int width = refiner_.program().inputWidths.front();
    if (hidden.rows() < 1 || hidden.rows() > refiner_.limits().maxRows || hidden.shape.size() != 2 ||
        hidden.shape[1] != width || hidden.elementBytes != sizeof(float)) {
      fail(ErrorKind::kInvalidInput,
           "the input \"hidden\" must be floats in the shape [tokens, {}], with 1 to {} tokens. Check its source, and "
           "max_seq.",
           width, withCommas(refiner_.limits().maxRows));
    }
  }

  void layOutRows() {
    std::vector tokens(sequence_.rows(), static_cast<int32_t>(Modality::kVideo));
    std::fill_n(tokens.begin(), sequence_.firstVideoRow(), static_cast<int32_t>(Modality::kAudio));
    std::fill_n(tokens.begin(), sequence_.textRows, static_cast<int32_t>(Modality::kText));
    StepInputs& inputs = blocks_.inputs();
    inputs.clear();
    inputs.add(tokens, 0, {.slot = SlotId{0}}, 0);
    for (int row = 0; row < sequence_.rows(); ++row) {
      video::writeAngles(sequence_.positionOf(row), model_.frequencies, inputs.input(Denoiser::kAngles, row));
      if (row < sequence_.textRows) continue;
      std::ranges::copy(row < sequence_.firstVideoRow() ? model_.audioBias : model_.videoBias,
                        inputs.input(Denoiser::kStart, row).begin());
    }
  }

  template <class Visit>
  void forEachLatent(const Visit& visit) {
    const int patch = model_.patch;
    for (int index = 0; index < sequence_.rows() - sequence_.firstVideoRow(); ++index) {
      const int column = index % sequence_.columns;
      const int line = index / sequence_.columns % sequence_.lines;
      const int frame = index / sequence_.columns / sequence_.lines;
      const std::span<float> row = blocks_.inputs().input(Denoiser::kPatch, sequence_.firstVideoRow() + index);
      for (int i = 0; i < std::ssize(row); ++i) {
        visit(Latent{frame, line * patch + i / patch % patch, column * patch + i % patch, i / patch / patch}, row[i]);
      }
    }
  }

  std::span<float> audioRow(int index) {
    return blocks_.inputs().input(Denoiser::kAudio, sequence_.firstAudioRow() + index);
  }

  // In the reference's order: the picture as [channel][frame][y][x], and then the sound's rows.
  void drawNoise() {
    video::NormalNoise noise(clip_.seed.value_or(0));
    noise.fill(std::span(video_).first(videoFloats(clip_)));
    noise.fill(std::span(audio_).first(audioFloats(clip_)));
    forEachLatent([&](Latent at, float& value) {
      const size_t plane = static_cast<size_t>(at.channel) * sequence_.frames + at.frame;
      value = video_[(plane * latentHeight() + at.y) * latentWidth() + at.x];
    });
    for (int index = 0; index < video::kSoundChannels * sequence_.audioFrames; ++index) {
      std::copy_n(&audio_[static_cast<size_t>(index) * model_.audioChannels], model_.audioChannels,
                  audioRow(index).begin());
    }
  }

  void refineText(const PortValue& hidden, const std::function<bool()>& abandoned) {
    refiner_.inputs().clear();
    refiner_.inputs().addRows(sequence_.textRows);
    for (int row = 0; row < sequence_.textRows; ++row) {
      std::ranges::copy(hidden.slice(row, 1).as<float>(), refiner_.inputs().input(InputId{0}, row).begin());
    }
    if (!refiner_.step(abandoned)) return;
    const ValueRows rows = refiner_.result();
    for (int row = 0; row < sequence_.textRows; ++row) {
      std::ranges::copy(rows[row], blocks_.inputs().input(Denoiser::kStart, row).begin());
    }
  }

  // One step of Euler's method, for some rows.
  void advance(InputId input, int result, const video::NoiseSchedule& schedule, int firstRow, int endRow) {
    const float length = schedule.noiseAt(done_, clip_.steps()) - schedule.noiseAt(done_ + 1, clip_.steps());
    const ValueRows velocities = blocks_.result(result);
    for (int row = firstRow; row < endRow; ++row) {
      const std::span<float> latent = blocks_.inputs().input(input, row);
      for (size_t i = 0; i < latent.size(); ++i) latent[i] += length * velocities[row][i];
      if (std::ranges::all_of(latent, [](float value) { return std::isfinite(value); })) continue;
      fail(ErrorKind::kInvalidInput, "step {} gave numbers that are not finite. Check the model's files.", done_ + 1);
    }
  }

  void publish(PortBindings& out) {
    forEachLatent([&](Latent at, float value) {
      const size_t place = (static_cast<size_t>(at.frame) * latentHeight() + at.y) * latentWidth() + at.x;
      video_[place * model_.videoChannels + at.channel] = value;
    });
    for (int index = 0; index < video::kSoundChannels * sequence_.audioFrames; ++index) {
      std::ranges::copy(audioRow(index), &audio_[static_cast<size_t>(index) * model_.audioChannels]);
    }
    out.bind("video_latents",
             floatsValue(video_.data(), {sequence_.frames, latentHeight(), latentWidth(), model_.videoChannels}));
    out.bind("audio_latents",
             floatsValue(audio_.data(), {video::kSoundChannels, sequence_.audioFrames, model_.audioChannels}));
  }

  const Clip most_;  // also the defaults
  Denoiser model_;   // without the two programs below
  const int patchSide_;
  const video::ModulationTable::Schedules schedules_;
  StageModel refiner_;
  StageModel blocks_;
  video::ModulationTable table_;
  std::vector<float> video_;
  std::vector<float> audio_;

  Clip clip_;
  video::Sequence sequence_;
  int done_ = 0;
};

}  // namespace

Runner denoiserRunner() {
  Runner runner = VideoStage::runnerOf<DenoiserStage>();
  runner.inputs = {{.name = "hidden", .kind = PortKind::kHidden, .required = true, .whole = true},
                   {"params", PortKind::kRequest}};
  runner.outputs = {
      {"video_latents", PortKind::kHidden}, {"audio_latents", PortKind::kHidden}, {"progress", PortKind::kCodec}};
  runner.checkConfig = readDenoiserConfig;
  return runner;
}

}  // namespace reprise::pipeline
