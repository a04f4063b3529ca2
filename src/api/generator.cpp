#include "api/generator.h"

#include <algorithm>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "api/answer_rules.h"
#include "api/defaults.h"
#include "api/hidden_memo.h"
#include "api/prompt.h"
#include "api/reply.h"
#include "api/settings.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "engine/current_error.h"
#include "engine/engine.h"

namespace reprise {
namespace {

// Raise it when a family or a pass computes other bits from the same files. The back end names its own changes.
constexpr int kStateVersion = 1;

// All that the bits of state depend on, beside the tokens.
std::string describeState(const OpenedModel& model, const Backend& backend, const RuntimeConfig& config,
                          const StepLimits& limits, const LoadProgress& progress) {
  std::string text =
      fmt::format("version {}; {}; kv {}; page {}; window {}+{}; weights", kStateVersion, backend.numerics(),
                  static_cast<int>(limits.kv), limits.pageSize, config.window, config.sinkTokens);
  text +=
      weightsKey(model.draft.plainTarget ? *model.draft.plainTarget : model.program, model.content, config, progress);
  return toHex(rootHash(text, ""));
}

std::unique_ptr<DiskStore> openDiskStore(const RuntimeConfig& config, const MemoryPlan& plan) {
  if (config.cacheDir.empty() || !config.blockReuseConfig.enableReuse) return nullptr;
  return std::make_unique<DiskStore>(
      DiskStoreOptions{.folder = config.cacheDir, .maxBytes = cacheDiskBytesOf(config), .queueBytes = plan.diskQueue});
}

// Full attention can go on from any token. Other layers can only from where their state was kept.
bool needsSnapshots(const Program& program) {
  return !program.recurrent.empty() ||
         std::ranges::any_of(program.pageGroups, [](const Reach& reach) { return reach.window > 0; });
}

std::unique_ptr<Reply> failedReply(const Tokenizer& tokenizer, const Error& error) {
  auto channel = std::make_shared<Channel>(Channel::Mark{});
  channel->finish({FinishReason::kError, error}, "");
  return std::make_unique<Reply>(tokenizer, std::make_shared<const Question>(), std::move(channel));
}

}  // namespace

Generator::Generator(OpenedModel model, const Backend& backend, const RuntimeConfig& config, const MemoryPlan& plan,
                     const LoadProgress& progress)
    : model_(std::move(model)),
      plan_(plan),
      reuse_(config.blockReuseConfig),
      rules_(std::make_unique<AnswerRules>(model_)),
      hidden_(std::make_unique<HiddenMemo>()) {
  // What fails quickly comes before what takes long.
  requireFit(plan);
  std::unique_ptr<DiskStore> disk = openDiskStore(config, plan);
  stateDescription_ = describeState(model_, backend, config, plan.limits, progress);
  std::unique_ptr<Executable> executable = bindModel(model_, backend, plan, progress);
  std::unique_ptr<Drafter> drafter = loadDrafter(model_, backend, config, plan, disk.get(), progress);
  std::unique_ptr<AttachmentFeatures> features = loadEncoders(model_.encoders, backend, config, progress);
  engine_ = std::make_unique<Engine>(std::move(executable), model_.program, plan, reuse_, std::move(disk),
                                     std::move(drafter), std::move(features));
}

Generator::~Generator() = default;

RequestHandle Generator::submit(const Request& request, const GenerationSettings& batch) {
  const Request* const only = &request;
  return std::move(submitTogether({&only, 1}, batch).front());
}

std::vector<RequestHandle> Generator::submitTogether(std::span<const Request* const> requests,
                                                     const GenerationSettings& batch) {
  Arrivals arrivals;
  std::vector<RequestHandle> handles;
  handles.reserve(requests.size());
  for (const Request* request : requests) {
    try {
      handles.push_back(handleOf(std::move(add(arrivals, *request, batch, {}).front())));
    } catch (const std::exception&) {
      handles.push_back(handleOf(failedReply(model_.tokenizer, currentError())));
    }
  }
  engine_->submit(arrivals);
  return handles;
}

std::vector<std::unique_ptr<Reply>> Generator::serve(const Request& request, const GenerationSettings& defaults,
                                                     const Serving& serving) {
  Arrivals arrivals;
  std::vector<std::unique_ptr<Reply>> replies = add(arrivals, request, defaults, serving);
  engine_->submit(arrivals);
  return replies;
}

RequestHandle Generator::handleOf(std::unique_ptr<Reply> reply) {
  return RequestHandle(std::make_unique<RequestHandle::State>(RequestHandle::State{std::move(reply)}));
}

std::vector<std::unique_ptr<Reply>> Generator::add(Arrivals& arrivals, const Request& request,
                                                   const GenerationSettings& batch, const Serving& serving) const {
  const Stopwatch stopwatch;
  GenerationSettings settings = withFallback(request, batch);
  // A model that speaks does not think, and turning that off would only have its template write an empty thought.
  const bool asTemplateSays = serving.thinkAsTemplateSays || model_.spokenState;
  if (settings.thinkingBudget || !asTemplateSays) settings = withThinkingDecided(std::move(settings));
  Job common = startJob(settings, model_.facts.sampling);
  const AnswerGrammars grammars = rules_->grammarsOf(request, settings);
  const Prompt prompt = makePrompt(
      model_, request, settings, {plan_.limits.context, serving.answerStart, serving.maxClipSeconds, /*mustFit=*/true});
  common.prompt = prompt.tokens;
  common.attachments = prompt.attachments;
  chooseState(settings, common);
  common.scorePrompt = serving.scorePrompt;
  if (serving.keepsHidden) common.keepsHidden = model_.spokenState;
  if (serving.keepsHidden && !common.keepsHidden) {
    fail(ErrorKind::kUnsupported,
         "this model has no talker, so it keeps no hidden states for one. Ask for text alone.");
  }
  common.wake = serving.wake;
  checkJob(common, model_.facts.vocabularySize, plan_.limits.context);

  HiddenMemo::Keys hiddenKeys;
  if (reuse_.enableReuse && common.cache.lookup == LookupPolicy::kUseCache && !request.messages.empty()) {
    if (common.keepsHidden) hiddenKeys = HiddenMemo::keysOf(common);
    if (!hiddenKeys.empty()) common.knownHidden = hidden_->find(common, hiddenKeys);
    // The disk finds a partial page only at a mark. A plan has a queue just where there is a disk tier.
    if (reuse_.snapshots == SnapshotMode::kAuto && (needsSnapshots(model_.program) || plan_.diskQueue > 0)) {
      markSharedPrefixes(model_, request, settings, prompt, common.cache);
    }
    if (settings.saveSystemPromptKVCache.value_or(false)) {
      // The answer does not depend on the saving, so nobody follows that.
      if (const auto system = systemPromptOf(model_, request, settings, prompt)) addSaving(arrivals, *system, common);
    }
  }

  const auto question = std::make_shared<const Question>(
      Question{prompt.tokens, prompt.formatted, settings.stopStrings, prompt.attachments.placesAlone()});
  std::vector<std::unique_ptr<Reply>> replies;
  for (int choice = 0; choice < serving.choices; ++choice) {
    Job job = common;
    job.sampling.choice = choice;
    if (choice == 0) job.media = prompt.media.metrics;
    const AnswerParser parser = rules_->apply(request, settings, grammars, prompt, job);
    job.secondsToMake = stopwatch.seconds();
    replies.push_back(
        std::make_unique<Reply>(model_.tokenizer, question, engine_->add(arrivals, std::move(job)), parser));
  }
  if (!hiddenKeys.empty()) hidden_->add(hiddenKeys, common.attachments.tokenCount(), replies.front()->channel());
  return replies;
}

// State is keyed by an adapter's content, so a new adapter under an old name misses, and a renamed one hits.
void Generator::chooseState(const GenerationSettings& settings, Job& job) const {
  const AddedAdapter adapter = model_.adapter(settings.loraWeightsName.value_or(""));
  job.adapter = adapter.id;
  job.cache.root = rootHash(stateDescription_ + adapter.digest, settings.cacheSalt.value_or(""));
}

// Returns the channel of the last job, which saves the whole prompt.
std::shared_ptr<Channel> Generator::addSaving(Arrivals& arrivals, const SystemPrompt& prompt, const Job& owner) const {
  const auto addJob = [&](size_t length) {
    const std::span<const int32_t> tokens = std::span(prompt.tokens).first(length);
    return engine_->add(arrivals,
                        {.prompt = {tokens.begin(), tokens.end()},
                         .cache = {.root = owner.cache.root, .warmUp = true},
                         .saveAs = prompt.text,
                         .adapter = owner.adapter,
                         .attachments = owner.attachments.startingBefore(static_cast<int>(prompt.tokens.size()))});
  };
  if (needsSnapshots(model_.program) && prompt.firmTokens > 0 && prompt.firmTokens < prompt.tokens.size()) {
    addJob(prompt.firmTokens);
  }
  return addJob(prompt.tokens.size());
}

RequestHandle Generator::save(const SystemPrompt& prompt, const GenerationSettings& settings) {
  if (!reuse_.enableReuse) fail(ErrorKind::kInvalidInput, "reuse is off, so nothing would use it. Drop --no-reuse.");
  Job owner;
  chooseState(settings, owner);
  Arrivals arrivals;
  auto reply = std::make_unique<Reply>(model_.tokenizer, std::make_shared<const Question>(Question{prompt.tokens}),
                                       addSaving(arrivals, prompt, owner));
  engine_->submit(arrivals);
  return handleOf(std::move(reply));
}

std::vector<SystemPromptKVCache> Generator::savedPrompts() const { return engine_->savedPrompts(); }

bool Generator::release(const SystemPromptKVCache& saved) {
  return engine_->releaseSavedPrompt(saved.kvCacheContent.id);
}

bool Generator::captureGraphs() { return engine_->captureGraphs(); }

std::vector<std::string> Generator::adapterNames() const { return model_.adapterNames(); }

EngineMetrics Generator::metrics() const { return engine_->metrics(); }

void checkSettings(const GenerationSettings& settings) { startJob(settings, {}); }

}  // namespace reprise
