#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/checkpoint.h"
#include "models/video/text_encoder.h"
#include "pipeline/fields.h"
#include "pipeline/runners/stage_model.h"
#include "pipeline/runners/video/stages.h"
#include "text/tokenizer.h"

namespace reprise::pipeline {
namespace {

StepLimits textEncoderLimits(int context, Precision precision) {
  constexpr int kChunk = 256;
  constexpr int kPageSize = 64;
  return {.maxRows = std::min(kChunk, context),
          .maxSequences = 1,
          .context = context,
          .pageSize = kPageSize,
          .pages = {ceilDiv(context, kPageSize)},
          // Weights as stored are asked for to get the reference's result, so then the state is not rounded either.
          .kv = precision == Precision::kStored ? KvType::kF32 : KvType::kF16};
}

Tokenizer openTokenizer(const std::filesystem::path& model) {
  return Tokenizer::load({.path = model / "tokenizer", .folder = model / "tokenizer"});
}

std::vector<int32_t> encodePrompt(const Tokenizer& tokenizer, std::string_view text, int most) {
  if (text.empty()) fail(ErrorKind::kInvalidInput, "the prompt is empty. Describe the clip.");
  // The prompt goes in as it is, with no template. Its control tokens, such as <d> around speech, count as such.
  std::vector<int32_t> tokens;
  if (text.size() <= most * tokenizer.maxTokenBytes()) tokens = tokenizer.encode(text);
  if (tokens.empty() || std::ssize(tokens) > most) {
    fail(ErrorKind::kCapacity, "the prompt has {} tokens, but the context holds {}. Shorten it or raise --context.",
         tokens.empty() ? "too many" : withCommas(std::ssize(tokens)), withCommas(most));
  }
  return tokens;
}

class TextEncoderStage final : public VideoStage {
 public:
  explicit TextEncoderStage(const StageInitContext& init)
      : VideoStage(init),
        tokenizer_(openTokenizer(init.artifactDir)),
        encoder_(video::buildTextEncoder(init.artifactDir / "text_encoder", precisionOf(init.shared->runtime.weights))),
        model_(std::move(encoder_.program),
               textEncoderLimits(promptLimit(init), precisionOf(init.shared->runtime.weights))) {
    if (tokenizer_.size() > encoder_.vocabulary) {
      fail(ErrorKind::kInvalidInput,
           "the tokenizer has {} tokens, but the model only {}. Check that they belong together.",
           withCommas(tokenizer_.size()), withCommas(encoder_.vocabulary));
    }
  }

  uint64_t memoryBytes() const override {
    constexpr uint64_t kTokenizerBytesPerToken = 256;
    return model_.bytes(backend()) + hiddenFloats() * sizeof(float) + kTokenizerBytesPerToken * tokenizer_.size();
  }

  void prepare(StageExecContext& ctx) override {
    tokens_ = encodePrompt(tokenizer_, ctx.in.at("text").text(), model_.limits().context);
    done_ = 0;
  }

  StageStatus step(StageExecContext& ctx) override {
    const int count = std::min(model_.limits().maxRows, static_cast<int>(tokens_.size()) - done_);
    model_.inputs().clear();
    model_.add(0, std::span(tokens_).subspan(done_, count), done_);
    if (!model_.step([&] { return ctx.slot.abandon.requested(); })) return StageStatus::kMore;
    const ValueRows rows = model_.result();
    for (int row = 0; row < count; ++row, ++done_) {
      std::ranges::copy(rows[row], hidden_.data() + static_cast<size_t>(done_) * encoder_.width);
    }
    if (done_ < std::ssize(tokens_)) return StageStatus::kMore;
    ctx.out.bind("hidden", floatsValue(hidden_.data(), {done_, encoder_.width}));
    return StageStatus::kDone;
  }

  Json diagnostics(const RequestSlot& /*slot*/) const override { return {{"prompt_tokens", tokens_.size()}}; }
  void reset() override { tokens_.clear(); }

 private:
  size_t hiddenFloats() const { return static_cast<size_t>(model_.limits().context) * encoder_.width; }

  void load(const LoadProgress& progress) override {
    model_.load(backend(), progress);
    hidden_.resize(hiddenFloats());
  }

  Tokenizer tokenizer_;
  video::TextEncoder encoder_;
  StageModel model_;
  std::vector<float> hidden_;
  std::vector<int32_t> tokens_;
  int done_ = 0;
};

}  // namespace

void checkVideoPrompt(const PipelineConfig& config, const RuntimeConfig& runtime, std::string_view text) {
  // Only that of a known model is sure to have its artifact at hand, and to read the request's text.
  const StageConfig& first = config.stages.front();
  if (!config.folder.empty() || first.runner != "text_encoder") return;
  encodePrompt(openTokenizer(first.artifact), text, longestPrompt(runtime, first.maxSeq));
}

Runner textEncoderRunner() {
  Runner runner = VideoStage::runnerOf<TextEncoderStage>();
  runner.inputs = {{.name = "text", .kind = PortKind::kText, .required = true, .whole = true}};
  runner.outputs = {{"hidden", PortKind::kHidden}};
  runner.checkConfig = [](const Json& config) { allowKeys(JsonField(config, "config"), {}); };
  return runner;
}

}  // namespace reprise::pipeline
