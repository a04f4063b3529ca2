#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/sequence_runner.h"

namespace reprise::cli {
namespace {

constexpr int kDefaultChunk = 512;
constexpr int kShortestChunk = 3;
constexpr size_t kMaxTextBytes = size_t{64} << 20;

class Mean {
 public:
  void add(double value) {
    ++count_;
    sum_ += value;
    squares_ += value * value;
  }
  int64_t count() const { return count_; }
  double value() const { return sum_ / static_cast<double>(count_); }
  double standardError() const {
    const auto count = static_cast<double>(count_);
    return count_ < 2 ? 0 : std::sqrt(std::max(0.0, squares_ / count - value() * value()) / (count - 1));
  }

 private:
  int64_t count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

// The softmax of one row of logits.
class Distribution {
 public:
  explicit Distribution(std::span<const float> logits)
      : logits_(logits), best_(std::ranges::max_element(logits) - logits.begin()) {
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - logits[best_]);
    logSum_ = logits[best_] + std::log(sum);
  }
  size_t best() const { return best_; }
  double logprob(size_t token) const { return logits_[token] - logSum_; }

  // KL(this || other), in nats.
  double divergenceOf(const Distribution& other) const {
    double sum = 0;
    for (size_t token = 0; token < logits_.size(); ++token) {
      sum += std::exp(static_cast<float>(logprob(token))) * (logprob(token) - other.logprob(token));
    }
    return sum;
  }

 private:
  std::span<const float> logits_;
  size_t best_;
  double logSum_;
};

struct Scores {
  Mean loss;
  Mean referenceLoss;
  Mean divergence;
  Mean agreement;
};

std::vector<int32_t> encodeText(const Tokenizer& tokenizer, const std::string& text) {
  const ByteRange all = {0, text.size()};
  return tokenizer.encode(text, {&all, 1}, Bos::kIfWanted);
}

int chooseChunkLength(const Options& options, const ModelFacts& facts, int64_t tokens) {
  const int wanted = options.config.context > 0 ? options.config.context : std::min(kDefaultChunk, facts.context);
  if (wanted < kShortestChunk) throw UsageError(fmt::format("--context must be at least {}.", kShortestChunk));
  if (tokens >= wanted) return wanted;
  if (tokens < kShortestChunk) {
    fail(ErrorKind::kInvalidInput, "{} has {}, too few to score. Give a longer text.", options.input.string(),
         counted(tokens, "token"));
  }
  logWarning("{} has only {}, so it is scored as one chunk shorter than {}.", options.input.string(),
             counted(tokens, "token"), withCommas(wanted));
  return static_cast<int>(tokens);
}

// Each position of the second half predicts the token after it, so that every prediction has some context.
void scoreChunk(std::span<const int32_t> chunk, SequenceRunner& model, SequenceRunner* reference, Scores& scores) {
  const int firstScored = static_cast<int>(chunk.size()) / 2;
  const int end = static_cast<int>(chunk.size()) - 1;
  const int rows = std::min(model.plan().prefillChunk, (reference ? *reference : model).plan().prefillChunk);
  for (int start = 0; start < end; start += rows) {
    const int count = std::min(rows, end - start);
    const int outputs = std::clamp(start + count - firstScored, 0, count);
    const auto step = [&](SequenceRunner& runner) {
      runner.add(0, chunk.subspan(start, count), start, outputs);
      return runner.step();
    };
    const Logits logits = step(model);
    const Logits referenceLogits = reference ? step(*reference) : Logits{};
    for (int output = 0; output < outputs; ++output) {
      const int32_t next = chunk[start + count - outputs + output + 1];
      const Distribution predicted(logits[output]);
      scores.loss.add(-predicted.logprob(next));
      if (!reference) continue;
      const Distribution expected(referenceLogits[output]);
      scores.referenceLoss.add(-expected.logprob(next));
      scores.divergence.add(expected.divergenceOf(predicted));
      scores.agreement.add(expected.best() == predicted.best() ? 1 : 0);
    }
  }
}

void report(const Scores& scores, int chunks, int length, bool json) {
  const double perplexity = std::exp(scores.loss.value());
  const double error = perplexity * scores.loss.standardError();
  Json object = {{"context", length},
                 {"chunks", chunks},
                 {"scored_tokens", scores.loss.count()},
                 {"perplexity", perplexity},
                 {"perplexity_error", error}};
  std::string text = fmt::format("Scored                {} in {} of {}\nPerplexity            {:.4f} ± {:.4f}\n",
                                 counted(scores.loss.count(), "token"), counted(chunks, "chunk"), withCommas(length),
                                 perplexity, error);
  if (scores.divergence.count() > 0) {
    const double referencePerplexity = std::exp(scores.referenceLoss.value());
    object["reference_perplexity"] = referencePerplexity;
    object["kl_divergence"] = scores.divergence.value();
    object["kl_divergence_error"] = scores.divergence.standardError();
    object["top_token_agreement"] = scores.agreement.value();
    text += fmt::format(
        "Reference perplexity  {:.4f}\nMean KL divergence    {:.6f} ± {:.6f}\nSame top token        {:.2f}%\n",
        referencePerplexity, scores.divergence.value(), scores.divergence.standardError(),
        100 * scores.agreement.value());
  }
  json ? printJson(object) : print(text);
}

RuntimeConfig referenceConfig(const Options& options) {
  RuntimeConfig config = options.config;
  if (!options.perplexity.reference.empty()) config.model = options.perplexity.reference;
  config.weights = WeightPrecision::kStored;
  config.kv = KvPrecision::kF32;
  config.window = config.sinkTokens = 0;
  return config;
}

}  // namespace

void perplexityCommand(const Options& options) {
  const std::string text = decodeText(readFile(options.input, kMaxTextBytes));
  const OpenedModel model = openWithProgress(options.config);
  std::vector<int32_t> tokens = encodeText(model.tokenizer, text);
  const int length = chooseChunkLength(options, model.facts, std::ssize(tokens));
  if (const int32_t highest = std::ranges::max(tokens); highest >= model.facts.vocabularySize) {
    fail(ErrorKind::kInvalidInput, "the tokenizer gives the id {}, but the model has only {}. Check that they match.",
         highest, counted(model.facts.vocabularySize, "token"));
  }
  std::optional<OpenedModel> referenceModel;
  if (!options.perplexity.noReference) {
    referenceModel = openWithProgress(referenceConfig(options));
    // Both score the same ids, since a GGUF may split text by other rules than the folder that it was made from.
    const auto spelledAlike = [&](int32_t id) {
      return referenceModel->tokenizer.bytes(id) == model.tokenizer.bytes(id);
    };
    if (referenceModel->facts.vocabularySize != model.facts.vocabularySize ||
        !std::ranges::all_of(tokens, spelledAlike)) {
      fail(ErrorKind::kInvalidInput, "{} has another vocabulary than {}. Give the model that it was quantised from.",
           options.perplexity.reference, options.config.model);
    }
  }

  if (referenceModel && infoOf(referenceModel->facts.storedTypes.front().type).quantized()) {
    printNote("note: the reference is quantised itself. To see what that costs, give the original with --reference.");
  }

  const SequenceRunner::Shape shape = {1, length};
  SequenceRunner runner(model, options.config, {&shape, 1}, Outputs::kEveryToken);
  std::optional<SequenceRunner> reference;
  if (referenceModel)
    reference.emplace(*referenceModel, referenceConfig(options), std::span(&shape, 1), Outputs::kEveryToken, &runner);

  const int available = static_cast<int>(tokens.size() / length);
  const int chunks = std::min(available, options.perplexity.chunks.value_or(available));
  Scores scores;
  ProgressBar bar("Scoring chunks", ProgressBar::Unit::kCount);
  for (int index = 0; index < chunks; ++index) {
    bar.update(index, chunks);
    const std::span chunk = std::span(tokens).subspan(static_cast<size_t>(index) * length, length);
    // Where the tokenizer adds a BOS, the text starts with it, and so does every chunk.
    if (model.tokenizer.addsBos()) chunk.front() = tokens.front();
    scoreChunk(chunk, runner, reference ? &*reference : nullptr, scores);
  }
  report(scores, chunks, length, options.json);
}

}  // namespace reprise::cli
