#include "api/generator.h"

#include <algorithm>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "api/prompt.h"
#include "api/request_state.h"
#include "api/settings.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "base/system.h"
#include "base/utf8.h"
#include "engine/current_error.h"
#include "engine/engine.h"

namespace reprise {
namespace {

TextStream makeTextStream(const Tokenizer& tokenizer, const Prompt& prompt, std::vector<std::string> stops) {
  // The answer is valid UTF-8, and a broken stop string could match half of a character.
  for (std::string& stop : stops) stop = sanitizeUtf8(stop);
  return {Detokenizer(tokenizer, {.continuesText = !prompt.isChat}), stops};
}

// Raise it when a family or a pass computes other bits from the same files. The back end names its own changes.
constexpr int kStateVersion = 1;

// All that the bits of state depend on, beside the tokens.
std::string describeState(const OpenedModel& model, const Backend& backend, const RuntimeConfig& config,
                          const StepLimits& limits, const LoadProgress& progress) {
  std::string text =
      fmt::format("version {}; {}; kv {}; page {}; window {}+{}; weights", kStateVersion, backend.numerics(),
                  static_cast<int>(limits.kv), limits.pageSize, config.window, config.sinkTokens);
  for (const Weight& weight : model.program.weights) text += fmt::format(" {}", infoOf(weight.type).name);
  // State that never leaves this runtime meets no other model, so its files need not be read.
  if (!config.cacheDir.empty()) {
    const std::filesystem::path home = userCacheFolder();
    text += model.content.digest(home.empty() ? home : home / "reprise" / "digests", progress);
  }
  return toHex(rootHash(text, ""));
}

std::unique_ptr<DiskStore> openDiskStore(const RuntimeConfig& config, const MemoryPlan& plan) {
  if (config.cacheDir.empty() || !config.blockReuseConfig.enableReuse) return nullptr;
  return std::make_unique<DiskStore>(
      DiskStoreOptions{.folder = config.cacheDir,
                       .maxBytes = config.cacheDiskBytes > 0 ? config.cacheDiskBytes : kDefaultCacheDiskBytes,
                       .queueBytes = plan.diskQueue});
}

// Full attention can go on from any token. Other layers can only from where their state was kept.
bool needsSnapshots(const Program& program) {
  return !program.recurrent.empty() ||
         std::ranges::any_of(program.pageGroups, [](const Reach& reach) { return reach.window > 0; });
}

}  // namespace

Generator::Generator(OpenedModel model, const Backend& backend, const RuntimeConfig& config, const MemoryPlan& plan,
                     const LoadProgress& progress)
    : model_(std::move(model)), plan_(plan), reuse_(config.blockReuseConfig) {
  // What fails quickly comes before what takes long.
  requireFit(plan);
  std::unique_ptr<DiskStore> disk = openDiskStore(config, plan);
  stateDescription_ = describeState(model_, backend, config, plan.limits, progress);
  engine_ = std::make_unique<Engine>(bindModel(model_, backend, plan, progress), model_.program, plan, reuse_,
                                     std::move(disk));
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
  for (const Request* request : requests) handles.push_back(add(arrivals, *request, batch));
  engine_->submit(arrivals);
  return handles;
}

RequestHandle Generator::add(Arrivals& arrivals, const Request& request, const GenerationSettings& batch) const {
  auto state = std::make_unique<RequestHandle::State>(model_.tokenizer);
  try {
    const Stopwatch stopwatch;
    const GenerationSettings settings = withFallback(request, batch);
    const std::string salt = settings.cacheSalt.value_or("");
    Job job = startJob(settings, model_.facts.sampling);
    const Prompt prompt = makePrompt(model_, request, settings);
    if (!settings.ignoreEos.value_or(false)) job.endTokens = model_.endTokens;
    job.text = makeTextStream(model_.tokenizer, prompt, settings.stopStrings);
    job.thinking = makeThinkingBudget(model_.tokenizer, prompt, settings);
    job.prompt = prompt.tokens;
    job.cache.root = rootHash(stateDescription_, salt);
    state->formatted = prompt.formatted;
    state->promptTokens = static_cast<int32_t>(job.prompt.size());
    checkJob(job, model_.facts.vocabularySize, plan_.limits.context);

    if (reuse_.enableReuse && job.cache.lookup == LookupPolicy::kUseCache && !request.messages.empty()) {
      // The disk finds a partial page only at a mark. A plan has a queue just where there is a disk tier.
      if (reuse_.snapshots == SnapshotMode::kAuto && (needsSnapshots(model_.program) || plan_.diskQueue > 0)) {
        markSharedPrefixes(model_, request.messages, settings, prompt, job.cache);
      }
      if (settings.saveSystemPromptKVCache.value_or(false)) {
        // The answer does not depend on the saving, so nobody follows that.
        if (const auto system = systemPromptOf(model_, request.messages, settings, prompt)) {
          addSaving(arrivals, *system, salt);
        }
      }
    }
    job.secondsToMake = stopwatch.seconds();
    state->channel = engine_->add(arrivals, std::move(job));
  } catch (const std::exception&) {
    state->channel = std::make_shared<Channel>(Channel::Mark{}, 0);
    state->channel->finish({FinishReason::kError, currentError()}, "");
  }
  return RequestHandle(std::move(state));
}

// Returns the channel of the last job, which saves the whole prompt.
std::shared_ptr<Channel> Generator::addSaving(Arrivals& arrivals, const SystemPrompt& prompt,
                                              const std::string& salt) const {
  const auto addJob = [&](size_t length) {
    const std::span<const int32_t> tokens = std::span(prompt.tokens).first(length);
    return engine_->add(arrivals, {.prompt = {tokens.begin(), tokens.end()},
                                   .cache = {.root = rootHash(stateDescription_, salt), .warmUp = true},
                                   .saveAs = prompt.text});
  };
  if (needsSnapshots(model_.program) && prompt.firmTokens > 0 && prompt.firmTokens < prompt.tokens.size()) {
    addJob(prompt.firmTokens);
  }
  return addJob(prompt.tokens.size());
}

RequestHandle Generator::save(const SystemPrompt& prompt, const std::string& salt) {
  if (!reuse_.enableReuse) fail(ErrorKind::kInvalidInput, "reuse is off, so nothing would use it. Drop --no-reuse.");
  auto state = std::make_unique<RequestHandle::State>(model_.tokenizer);
  state->promptTokens = static_cast<int32_t>(prompt.tokens.size());
  Arrivals arrivals;
  state->channel = addSaving(arrivals, prompt, salt);
  engine_->submit(arrivals);
  return RequestHandle(std::move(state));
}

std::vector<SystemPromptKVCache> Generator::savedPrompts() const { return engine_->savedPrompts(); }

bool Generator::release(const SystemPromptKVCache& saved) {
  return engine_->releaseSavedPrompt(saved.kvCacheContent.id);
}

LLMPrefillMetrics Generator::prefillMetrics() const { return engine_->metrics().prefill; }

LLMGenerationMetrics Generator::generationMetrics() const { return engine_->metrics().generation; }

void checkSettings(const GenerationSettings& settings) { startJob(settings, {}); }

}  // namespace reprise
