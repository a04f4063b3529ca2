#include "pipeline/runners/talker/talker.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <optional>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/mapped_file.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/utf8.h"
#include "formats/checkpoint.h"
#include "pipeline/runners/stage_model.h"
#include "pipeline/runners/talker/opening.h"
#include "pipeline/runners/talker/talker_device.h"
#include "pipeline/runners/talker/talker_settings.h"

namespace reprise::pipeline {
namespace {

constexpr int kDefaultOpeningRows = 8192;
constexpr int kLeastFrames = 750;  // a minute of speech, for which a prompt must leave room
constexpr std::string_view kUsualSpeaker = "ethan";

Talker talkerOf(const StageInitContext& init) {
  return buildTalker(openCheckpoint(init.artifactDir), precisionOf(init.shared->runtime.weights));
}

TalkerDevice::Sizes talkerSizes(const StageInitContext& init) {
  const int context = init.shared->runtime.context;
  return {init.maxBatch,
          init.maxSeq > 0 ? init.maxSeq : (context > 0 ? context : kDefaultOpeningRows) + kDefaultMaxFrames};
}

// The thinker holds hidden states only for a talker, so they count here.
uint64_t talkerBytes(const Talker& model, const RuntimeConfig& runtime, TalkerDevice::Sizes sizes) {
  const uint64_t rowBytes = sizeof(float) * model.thinkerWidth() + sizeof(OpeningRow) + sizeof(int32_t);
  return TalkerDevice::memoryBytes(model, runtime, sizes) + rowBytes * sizes.context * sizes.streams +
         sizeof(float) * model.thinkerWidth() * kRememberedHiddenRows;
}

// Every sound, and of the control codes only the end.
std::vector<uint32_t> allowedCodes(const Talker& model) {
  std::vector<uint32_t> mask(ceilDiv(model.decoder.vocabularySize(), 32));
  const auto allow = [&](int32_t code) { mask[code / 32] |= 1U << code % 32; };
  for (int32_t code = 0; code < model.codes.sounds; ++code) allow(code);
  allow(model.codes.end);
  return mask;
}

template <class Element>
std::span<const Element> rowsIn(const PortBindings& in, std::string_view name, size_t perRow) {
  const PortValue& value = in.at(name);
  if (value.rows() == 0 || value.rowBytes() == perRow * sizeof(Element)) return value.as<Element>();
  fail(ErrorKind::kInvalidInput, "a row of its input \"{}\" has {} bytes, but must have {}. Take it from the thinker.",
       name, value.rowBytes(), perRow * sizeof(Element));
}

// After its opening, each row of the decoder holds the frame before and the answer's next token, and gives a frame.
class TalkerRunner final : public IStage {
 public:
  explicit TalkerRunner(const StageInitContext& init)
      : defaults_(readTalkerConfig(init.config)),
        runtime_(init.shared->runtime),
        model_(talkerOf(init)),
        sizes_(talkerSizes(init)),
        allowed_(allowedCodes(model_)),
        sampler_(model_.decoder.vocabularySize()),
        members_(init.maxBatch) {
    speakerOf(defaults_);
    init.shared->claimMemory(talkerBytes(model_, runtime_, sizes_));
  }

  void preallocate() override {
    device_.emplace(model_, runtime_, sizes_);
    for (Member& member : members_) {
      member.opening.reserve(sizes_.context);
      member.firstCodes.reserve(sizes_.context);
      member.codes.resize(model_.codesPerFrame());
      member.sum.resize(model_.width());
    }
    speaking_.reserve(members_.size());
    frames_.reserve(members_.size());
  }

  bool admit(const StageExecContext& ctx, std::string& /*reason*/) override {
    memberOf(ctx).progress = {};
    speakerOf(settingsOf(ctx));
    return true;
  }

  void prepare(StageExecContext& ctx) override {
    Member& member = memberOf(ctx);
    member.settings = settingsOf(ctx);
    if (!member.settings.seeded) member.settings.sampling.seed = freshSeed();
    member.opening.clear();
    member.firstCodes.clear();
    const auto& [speaker, code] = speakerOf(member.settings);
    member.progress = {.speaker = speaker};
    // A thinker that was asked nothing sends nothing.
    const auto prompt = rowsIn<PromptRow>(ctx.in, "prompt", 1);
    if (prompt.empty()) return;
    const size_t hiddenRows = rowsIn<float>(ctx.in, "hidden", model_.thinkerWidth()).size() / model_.thinkerWidth();
    open(prompt, static_cast<int64_t>(hiddenRows), code, member.opening);
    model_.codeEmbeddings.front().readRow(model_.codes.start, member.sum);
  }

  StageStatus step(StageExecContext& ctx) override {
    StageStatus status = StageStatus::kMore;
    StageExecContext* const only = &ctx;
    stepAll({&only, 1}, {&status, 1});
    return status;
  }

  void stepCohort(const std::vector<StageExecContext*>& members, std::vector<StageStatus>& statuses) override {
    stepAll(members, statuses);
  }

  void finish(StageExecContext& ctx, FinishReason /*reason*/) override {
    if (const auto& file = model_.tokenEmbeddings.tensor().file) file->release();
    const Progress& progress = memberOf(ctx).progress;
    if (progress.ending == "length" && (progress.frames == kDefaultMaxFrames || progress.rows == sizes_.context)) {
      logWarning("the speech was cut short after {} frames. Raise talker_max_frames and --context.",
                 withCommas(progress.frames));
    }
  }

  Json diagnostics(const RequestSlot& slot) const override {
    const Progress& progress = members_[slot.batchSlot].progress;
    if (progress.speaker.empty()) return Json::object();
    Json report = {{"speaker", progress.speaker},
                   {"text_tokens", progress.textTokens},
                   {"frames", progress.frames},
                   {"largest_cohort", progress.largestCohort}};
    if (!progress.ending.empty()) report["finish_reason"] = progress.ending;
    return report;
  }

  std::vector<std::string> speakers() const {
    const auto names = std::views::keys(model_.codes.speakers);
    return {names.begin(), names.end()};
  }

  void open(std::span<const PromptRow> prompt, int64_t hiddenRows, int32_t speaker,
            std::vector<OpeningRow>& rows) const {
    writeOpening(model_, prompt, hiddenRows, speaker, rows);
    const int most = sizes_.context - std::min(kLeastFrames, sizes_.context / 4 + 1);
    if (std::ssize(rows) <= most) return;
    fail(
        ErrorKind::kCapacity,
        "the user's turns take {} tokens, but the talker has room for {} before its speech. Shorten them, ask for text "
        "alone, or start with --context {} or a larger max_seq.",
        withCommas(std::ssize(rows)), withCommas(most), std::bit_ceil(prompt.size() + 1));
  }

 private:
  struct Progress {
    std::string_view speaker;  // empty until it is prepared
    int rows = 0;              // that the decoder has read
    int textTokens = 0;
    bool textEnded = false;
    int frames = 0;
    size_t largestCohort = 0;
    std::string_view ending;
  };

  struct Member {
    TalkerSettings settings;
    std::vector<OpeningRow> opening;
    std::vector<int32_t> firstCodes;  // of each frame so far
    std::vector<int32_t> codes;       // of the latest frame
    std::vector<float> sum;           // of their embeddings
    Progress progress;
  };

  Member& memberOf(const StageExecContext& ctx) { return members_[ctx.slot.batchSlot]; }

  TalkerSettings settingsOf(const StageExecContext& ctx) const {
    return withTalkerKeys(defaults_, JsonField(jsonInput(ctx.in, "params"), "params"));
  }

  const std::pair<const std::string, int32_t>& speakerOf(const TalkerSettings& settings) const {
    const auto& known = model_.codes.speakers;
    const auto found = known.find(settings.speaker.empty() ? std::string(kUsualSpeaker) : settings.speaker);
    if (found != known.end()) return *found;
    if (settings.speaker.empty()) return *known.begin();
    fail(ErrorKind::kInvalidInput, "speaker is \"{}\", but the model's are {}.", printable(settings.speaker),
         fmt::join(speakers(), ", "));
  }

  void stepAll(std::span<StageExecContext* const> cohort, std::span<StageStatus> statuses) {
    device_->inputs().clear();
    speaking_.clear();
    int openingRows = TalkerDevice::kOpeningRows;
    for (size_t index = 0; index < cohort.size(); ++index) {
      StageExecContext& ctx = *cohort[index];
      Member& member = memberOf(ctx);
      if (member.progress.rows < std::ssize(member.opening)) {
        openingRows -= addOpening(ctx, openingRows);
        statuses[index] = StageStatus::kMore;
        continue;
      }
      try {
        statuses[index] = addNextRow(ctx);
      } catch (const Error& error) {
        ctx.error = error;
        statuses[index] = StageStatus::kFailed;
      }
      if (statuses[index] == StageStatus::kMore) speaking_.push_back(index);
    }
    if (device_->inputs().rows() == 0) return;

    const Logits logits = device_->decode();
    frames_.clear();
    for (int output = 0; output < std::ssize(speaking_); ++output)
      startFrame(*cohort[speaking_[output]], logits, output);
    device_->complete(frames_);
    for (const size_t index : speaking_) statuses[index] = sendFrame(*cohort[index]);
  }

  void setRow(int row, int32_t token, std::span<const float> hidden, RotaryPosition position) {
    StepInputs& inputs = device_->inputs();
    const std::span<float> values = inputs.input(Talker::kThinkerRow, row);
    if (hidden.empty()) model_.tokenEmbeddings.readRow(token, values);
    std::ranges::copy(hidden, values.begin());
    inputs.input(Talker::kRowKind, row)[hidden.empty() ? 0 : 1] = 1;
    inputs.setRotaryPosition(row, position);
  }

  // Returns how many rows it has added.
  int addOpening(StageExecContext& ctx, int most) {
    Member& member = memberOf(ctx);
    const int count = std::min(most, static_cast<int>(member.opening.size()) - member.progress.rows);
    if (count == 0) return 0;
    const size_t width = model_.thinkerWidth();
    const std::span<const float> hidden = ctx.in.at("hidden").as<float>();
    int row = device_->addRows(ctx.slot.batchSlot, member.progress.rows, count, false);
    for (const OpeningRow& own : std::span(member.opening).subspan(member.progress.rows, count)) {
      setRow(row, own.token,
             own.hidden == OpeningRow::kNone ? hidden.first(0) : hidden.subspan(own.hidden * width, width),
             own.position);
      if (own.code != OpeningRow::kNone) {
        model_.codeEmbeddings.front().readRow(own.code, device_->inputs().input(Talker::kCodeRow, row));
      }
      ++row;
    }
    member.progress.rows += count;
    return count;
  }

  // kMore where it has added the row.
  StageStatus addNextRow(StageExecContext& ctx) {
    Member& member = memberOf(ctx);
    Progress& progress = member.progress;
    const std::span<const int32_t> text = rowsIn<int32_t>(ctx.in, "tokens", 1);
    if (text.empty() && !ctx.in.at("tokens").complete) return StageStatus::kBlocked;
    if (member.opening.empty() || (text.empty() && progress.textTokens == 0)) {
      progress.ending = "no_text";
      return StageStatus::kDone;
    }
    int32_t token = model_.tokens.noText;
    if (!text.empty()) {
      token = text.front();
      if (token < 0 || token >= model_.tokenEmbeddings.rows()) {
        fail(ErrorKind::kInvalidInput, "its input \"tokens\" has the id {}, which the model lacks.", token);
      }
      ctx.in.consume("tokens", 1);
      ++progress.textTokens;
    } else if (!std::exchange(progress.textEnded, true)) {
      token = model_.tokens.textEnd;
    }
    const int position = member.opening.back().position.front() + 1 + progress.frames;
    const int row = device_->addRows(ctx.slot.batchSlot, progress.rows++, 1, true);
    setRow(row, token, {}, {position, position, position});
    std::ranges::copy(member.sum, device_->inputs().input(Talker::kCodeRow, row).begin());
    return StageStatus::kMore;
  }

  void startFrame(StageExecContext& ctx, const Logits& logits, int output) {
    Member& member = memberOf(ctx);
    member.progress.largestCohort = std::max(member.progress.largestCohort, speaking_.size());
    member.codes.front() = sampler_.sample(logits[output], member.settings.sampling, member.firstCodes, 0, allowed_);
    if (member.codes.front() == model_.codes.end) return;
    frames_.push_back({output, member.settings.predictorSampling(), member.firstCodes, member.codes, member.sum});
  }

  StageStatus sendFrame(StageExecContext& ctx) {
    Member& member = memberOf(ctx);
    Progress& progress = member.progress;
    if (member.codes.front() == model_.codes.end) {
      progress.ending = "end";
      return StageStatus::kDone;
    }
    member.firstCodes.push_back(member.codes.front());
    ctx.out.send("codes", {member.codes.data(), {1, std::ssize(member.codes)}, PortKind::kCodec, sizeof(int32_t)});
    if (++progress.frames < member.settings.maxFrames && progress.rows < sizes_.context) return StageStatus::kMore;
    progress.ending = "length";
    return StageStatus::kDone;
  }

  TalkerSettings defaults_;
  RuntimeConfig runtime_;
  Talker model_;
  TalkerDevice::Sizes sizes_;
  std::vector<uint32_t> allowed_;
  Sampler sampler_;
  std::vector<Member> members_;
  std::optional<TalkerDevice> device_;

  // Of one step.
  std::vector<size_t> speaking_;  // the places in the cohort of the decoder's outputs
  std::vector<TalkerDevice::Frame> frames_;
};

}  // namespace

Runner talkerRunner() {
  return {.create = [](const StageInitContext& init) { return std::make_unique<TalkerRunner>(init); },
          .inputs = {{"prompt", PortKind::kCodec, true, true},
                     {"hidden", PortKind::kHidden, true, true},
                     {"tokens", PortKind::kCodec, true},
                     {"params", PortKind::kRequest}},
          .outputs = {{"codes", PortKind::kCodec}},
          .needsArtifact = true,
          .checkConfig = readTalkerConfig,
          .measure =
              [](const StageInitContext& init) {
                return talkerBytes(talkerOf(init), init.shared->runtime, talkerSizes(init));
              }};
}

TalkerFacts factsOf(const IStage& talker) {
  const auto& runner = dynamic_cast<const TalkerRunner&>(talker);
  return {runner.speakers(), [&runner](std::span<const PromptRow> prompt) {
            std::vector<OpeningRow> rows;
            runner.open(prompt, std::ranges::count(prompt, 1, &PromptRow::hasHidden), 0, rows);
          }};
}

}  // namespace reprise::pipeline
