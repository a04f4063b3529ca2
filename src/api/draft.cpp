#include "api/draft.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "api/opened_model.h"
#include "base/error.h"
#include "base/numbers.h"
#include "engine/speculation/drafters.h"
#include "formats/checkpoint.h"
#include "models/draft_head.h"

namespace reprise {
namespace {

using Kind = DraftSpec::Kind;

constexpr std::string_view kNone = "none";
constexpr std::string_view kNgram = "ngram";
constexpr std::string_view kMtp = "mtp";

// The sizes of one family often differ in a few added tokens, which costs only the guesses at those.
void requireSameVocabulary(const Tokenizer& target, const Tokenizer& draft, const RuntimeConfig& config) {
  constexpr int kAddedTokens = 256;
  const auto refuse = [&](const std::string& difference) {
    fail(ErrorKind::kInvalidInput,
         "{} cannot draft for {}, since their vocabularies differ: {}. Choose a smaller model of the same family, or "
         "--draft ngram.",
         config.draft, config.model, difference);
  };
  if (std::abs(target.size() - draft.size()) > kAddedTokens) {
    refuse(fmt::format("they have {} and {} tokens", withCommas(draft.size()), withCommas(target.size())));
  }
  for (int32_t id = 0; id < std::min(target.size(), draft.size()); ++id) {
    if (target.bytes(id) == draft.bytes(id) || target.isControl(id) || draft.isControl(id)) continue;
    refuse(fmt::format("token {} stands for other text", id));
  }
}

OpenedDraft openDraftModel(const Checkpoint& target, const Checkpoint& checkpoint, const RuntimeConfig& config) {
  OpenedModel model = openModel({.model = checkpoint.path.string(),
                                 .weights = config.weights,
                                 .window = config.window,
                                 .sinkTokens = config.sinkTokens,
                                 .draft = std::string(kNone),
                                 .multimodalDir = std::string(kNoEncoders)});
  requireSameVocabulary(Tokenizer::load(target), model.tokenizer, config);
  const int context = model.facts.contextIsHardLimit ? model.facts.context : 0;
  return {{Kind::kModel, config.draftTokens, std::move(model.program), context},
          model.facts.family + " model",
          {},
          std::move(model.content)};
}

ModelWithDraft withHead(ModelWithHead built, const Checkpoint& files, const RuntimeConfig& config) {
  return {std::move(built.target),
          {{Kind::kHead, config.draftTokens, std::move(built.head.program)},
           fmt::format("{} head", built.head.kind),
           std::move(built.head.targetTokens),
           ModelContent(files)}};
}

}  // namespace

bool namesDraftFiles(const std::string& draft) {
  return !draft.empty() && draft != kNone && draft != kNgram && draft != kMtp;
}

std::filesystem::path locateDraft(const std::function<std::filesystem::path()>& locate) {
  try {
    return locate();
  } catch (const Error& error) {
    fail(error.kind(), "--draft is not none, ngram or mtp, and as a model: {}", error.what());
  }
}

ModelWithDraft buildWithDraft(const Checkpoint& target, Precision precision, int imageDepth,
                              const RuntimeConfig& config, const DownloadCallback& progress) {
  if (config.draft == kNone) {
    if (config.draftTokens != 0) fail(ErrorKind::kInvalidInput, "--draft is none, so drop --draft-tokens.");
    return {buildModel(target, precision, imageDepth), {{}, "none"}};
  }
  if (config.draft == kMtp) return withHead(buildWithMtpHead(target, precision, imageDepth), target, config);
  if (!namesDraftFiles(config.draft))
    return {buildModel(target, precision, imageDepth), {{Kind::kNgram, config.draftTokens}, "n-gram"}};
  const Checkpoint draft = openCheckpoint(locateDraft([&] { return resolveModel(config.draft, progress); }));
  Model plain = buildModel(target, precision, imageDepth);
  if (!isEagleHead(draft)) return {std::move(plain), openDraftModel(target, draft, config)};
  ModelWithDraft built = withHead(buildWithEagleHead(target, draft, precision, imageDepth), draft, config);
  built.draft.plainTarget = std::move(plain.program);
  return built;
}

std::unique_ptr<Drafter> loadDrafter(const OpenedModel& model, const Backend& backend, const RuntimeConfig& config,
                                     const MemoryPlan& plan, DiskStore* disk, const LoadProgress& progress) {
  const OpenedDraft& draft = model.draft;
  if (!draft.hasProgram()) return draft.kind == Kind::kNgram ? makeNgramDrafter() : nullptr;
  const BlockHash digest = rootHash(weightsKey(draft.program, *draft.content, config, progress), "");
  BoundDraft bound{backend.bind(draft.program, plan.draft.limits, progress), draft.program, digest,
                   model.facts.vocabularySize, draft.targetTokens};
  if (draft.kind == Kind::kHead) return makeHeadDrafter(std::move(bound), plan.draft);
  return makeModelDrafter(std::move(bound), plan.draft, config.blockReuseConfig, disk);
}

}  // namespace reprise
