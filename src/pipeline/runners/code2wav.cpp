// The reference cuts the codes into chunks, and decodes each on its own behind some frames of the one before. All of
// that is causal but for a frame of look-ahead, so a chunk can be spoken piece by piece while its codes still arrive.

#include "pipeline/runners/code2wav.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "base/stopwatch.h"
#include "formats/checkpoint.h"
#include "models/sound/code2wav.h"
#include "pipeline/fields.h"
#include "pipeline/runners/signal_chain.h"
#include "pipeline/runners/vocoder_stage.h"

namespace reprise::pipeline {
namespace {

// Larger pieces would save little of the frames that are computed twice, and each frame takes 3 MB.
constexpr int kCodePieceFrames = 32;
constexpr int kCodePageSize = 16;

struct Chunking {
  int chunk = 0;
  int leftContext = 0;
  int stream = 0;

  int window() const { return leftContext + chunk; }
};

Chunking readChunking(const Json& config) {
  constexpr int kMaxFrames = 4000;
  const JsonField fields(config, "config");
  allowKeys(fields, {"chunk_frames", "left_context_frames", "stream_frames"});
  return {.chunk = readWhole(fields["chunk_frames"], 1, kMaxFrames, 300),
          .leftContext = readWhole(fields["left_context_frames"], 0, kMaxFrames, 25),
          .stream = readWhole(fields["stream_frames"], 1, kMaxFrames, 12)};
}

class Code2WavStage final : public IStage {
 public:
  explicit Code2WavStage(const StageInitContext& init)
      : chunking_(readChunking(init.config)),
        model_(buildCode2Wav(openCheckpoint(init.artifactDir), vocoderPrecision(*init.shared))),
        backend_(vocoderBackend(*init.shared)),
        pieceFrames_(std::min(kCodePieceFrames, chunking_.chunk)),
        chain_(std::move(model_.signal), pieceFrames_),
        transformer_(std::move(model_.transformer),
                     {.maxRows = chunking_.leftContext + pieceFrames_ + chain_.lookAhead(),
                      .maxSequences = 1,
                      .context = chunking_.window(),
                      .pageSize = kCodePageSize,
                      .pages = {init.maxBatch * ceilDiv(chunking_.window(), kCodePageSize)},
                      .kv = KvType::kF32}),
        members_(init.maxBatch) {}

  uint64_t bytes() const {
    const uint64_t floatsEach =
        uint64_t{1} * chunking_.window() * (model_.quantizers + model_.width()) + pieceSamples();
    return transformer_.bytes(*backend_) + chain_.bytes(*backend_) + model_.embeddings.tensor().bytes.size() +
           sizeof(float) * floatsEach * members_.size();
  }

  void preallocate() override {
    transformer_.load(*backend_);
    chain_.load(*backend_);
    scratch_.resize(model_.width());
    for (Member& member : members_) {
      member.codes.resize(static_cast<size_t>(chunking_.window()) * model_.quantizers);
      member.hidden.resize(static_cast<size_t>(chunking_.window()) * model_.width());
      member.audio.reserve(pieceSamples());
    }
  }

  bool admit(const StageExecContext& ctx, std::string& /*reason*/) override {
    Member& member = members_[ctx.slot.batchSlot];
    member.chunk = {};
    member.totals = {};
    member.audio.start(0, 1);
    return true;
  }

  StageStatus step(StageExecContext& ctx) override {
    Member& member = members_[ctx.slot.batchSlot];
    if (member.audio.empty()) {
      if (member.chunk.spoken == member.chunk.context + chunking_.chunk) startNextChunk(member);
      takeCodes(ctx.in, member);
      const Chunk& chunk = member.chunk;
      const PortValue& rest = ctx.in.at("codes");
      const bool whole = chunk.known == chunk.context + chunking_.chunk || rest.complete;
      const int ready = chunk.known - (whole ? 0 : chain_.lookAhead()) - chunk.spoken;
      if (ready < (whole ? 1 : chunking_.stream)) return whole ? StageStatus::kDone : StageStatus::kBlocked;
      speak(ctx.slot, member, std::min(ready, pieceFrames_));
    }
    if (!member.audio.empty()) member.audio.send(ctx.out, Code2Wav::kSampleRate);
    return StageStatus::kMore;
  }

  // Members take turns: one piece has thousands of frames to share each weight.
  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    stepInTurn(members, statuses);
  }

  Json diagnostics(const RequestSlot& slot) const override {
    const Totals& totals = members_[slot.batchSlot].totals;
    return {{"sample_rate", Code2Wav::kSampleRate},
            {"frames", totals.frames},
            {"pieces", totals.pieces},
            {"audio_seconds", static_cast<double>(totals.samples) / Code2Wav::kSampleRate},
            {"synthesis_seconds", totals.seconds}};
  }

 private:
  // Counts of frames, each from the start of the left context.
  struct Chunk {
    int context = 0;
    int known = 0;
    int encoded = 0;
    int spoken = 0;
  };
  struct Totals {
    int64_t frames = 0;
    int64_t pieces = 0;
    int64_t samples = 0;
    double seconds = 0;
  };
  struct Member {
    Chunk chunk;
    std::vector<int32_t> codes;  // these two have a row for each of the chunk's frames
    std::vector<float> hidden;
    PendingAudio audio;
    Totals totals;
  };

  size_t pieceSamples() const { return static_cast<size_t>(pieceFrames_) * chain_.outputWidth(); }

  void startNextChunk(Member& member) const {
    const int known = member.chunk.known;
    const int context = std::min(chunking_.leftContext, known);
    std::shift_left(member.codes.begin(), member.codes.begin() + known * model_.quantizers,
                    (known - context) * model_.quantizers);
    member.chunk = {.context = context, .known = context, .spoken = context};
  }

  // As many as the chunk has room for.
  void takeCodes(PortBindings& in, Member& member) const {
    const PortValue& given = in.at("codes");
    Chunk& chunk = member.chunk;
    const int64_t count = std::min<int64_t>(given.rows(), chunk.context + chunking_.chunk - chunk.known);
    if (count == 0) return;
    if (given.shape.size() != 2 || given.shape[1] != model_.quantizers || given.elementBytes != sizeof(int32_t)) {
      fail(ErrorKind::kInvalidInput, "the input \"codes\" must be [frames, {}] of 32-bit integers.", model_.quantizers);
    }
    const std::span<const int32_t> codes = given.slice(0, count).as<int32_t>();
    for (const int32_t code : codes) {
      if (code >= 0 && code < model_.codebookSize) continue;
      fail(ErrorKind::kInvalidInput,
           "the input \"codes\" holds {}, but a code must be from 0 to {}. Leave out the frame that ends the speech.",
           code, model_.codebookSize - 1);
    }
    std::ranges::copy(codes, member.codes.begin() + chunk.known * model_.quantizers);
    chunk.known += static_cast<int>(count);
    member.totals.frames += count;
    in.consume("codes", count);
  }

  // Takes the frames up to `end` through the transformer. False where that was abandoned.
  bool encode(const RequestSlot& slot, Member& member, int end) {
    const int first = std::exchange(member.chunk.encoded, end);
    if (first == end) return true;
    const size_t quantizers = model_.quantizers;
    StepInputs& inputs = transformer_.inputs();
    inputs.clear();
    transformer_.add(slot.batchSlot, end - first, first);
    for (int row = 0; row < inputs.rows(); ++row) {
      model_.embed(std::span(member.codes).subspan((first + row) * quantizers, quantizers), inputs.input({}, row),
                   scratch_);
    }
    if (!transformer_.step([&slot] { return slot.abandon.requested(); })) return false;
    for (int row = 0; row < inputs.rows(); ++row) {
      std::ranges::copy(transformer_.result()[row], member.hidden.begin() + (first + row) * model_.width());
    }
    return true;
  }

  void speak(const RequestSlot& slot, Member& member, int count) {
    const Stopwatch watch;
    Chunk& chunk = member.chunk;
    const int end = std::min(chunk.spoken + count + chain_.lookAhead(), chunk.known);
    if (!encode(slot, member, end)) return;
    const auto hidden = std::span(member.hidden).first(static_cast<size_t>(end) * model_.width());
    const std::optional<ValueRows> rows = chain_.run(hidden, chunk.spoken, count, slot.abandon);
    if (!rows) return;
    // The look-ahead covers the lost samples, so only a chunk's end is cut.
    const int made = (end - chunk.spoken) * rows->width - model_.lostSamples;
    const int samples = std::clamp(made, 0, count * rows->width);
    member.audio.start(samples, 1);
    member.audio.fill(0, *rows);
    chunk.spoken += count;
    ++member.totals.pieces;
    member.totals.samples += samples;
    member.totals.seconds += watch.seconds();
  }

  Chunking chunking_;
  Code2Wav model_;  // whose programs have moved on
  std::unique_ptr<Backend> backend_;
  int pieceFrames_;
  SignalChain chain_;
  StageModel transformer_;
  std::vector<Member> members_;
  std::vector<float> scratch_;
};

}  // namespace

Runner code2WavRunner() { return vocoderRunner<Code2WavStage>({"codes", PortKind::kCodec, true}, readChunking); }

}  // namespace reprise::pipeline
