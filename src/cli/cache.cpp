#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "api/prefixes.h"
#include "api/prompt_limits.h"
#include "api/settings.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "base/words.h"
#include "cache/disk_store.h"
#include "cli/answer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interrupt.h"
#include "cli/loading.h"

namespace reprise::cli {
namespace {

std::string describeEntries(size_t entries, uint64_t bytes) {
  return fmt::format("{} {}, {}", withCommas(static_cast<int64_t>(entries)), entries == 1 ? "entry" : "entries",
                     formatBytes(bytes));
}

Json usageToJson(const DiskUsage& usage) {
  Json prompts = Json::array();
  for (const DiskUsage::Pin& pin : usage.pins) {
    prompts.push_back({{"id", toHex(pin.name)}, {"text", pin.label}, {"entries", pin.entries}, {"bytes", pin.bytes}});
  }
  return {{"entries", usage.entries}, {"bytes", usage.bytes}, {"saved_prompts", prompts}};
}

std::string gatherSystemPrompt(const Options& options) {
  std::string text = options.system.value_or("");
  if (!options.system && !inputIsTerminal()) {
    text = decodeText(readInput());
    if (!options.run.raw) text.erase(text.find_last_not_of("\r\n") + 1);
  }
  if (text.empty()) throw UsageError("no system prompt given. Give it with --system, or pipe it in.");
  return text;
}

SystemPrompt formatSystemPrompt(const OpenedModel& model, const std::string& text, const Options& options) {
  refuseFarTooLong(model.tokenizer, text, options.config.context > 0 ? options.config.context : model.facts.context);
  if (options.run.raw) return templatedSystemPrompt(model, text);
  LLMGenerationRequest::Request request;
  request.messages = {textMessage("system", text), textMessage("user", "Hello")};
  const GenerationSettings settings = withThinkingDecided(options.settings);
  const Prompt prompt = makePrompt(model, request, settings);
  std::optional<SystemPrompt> system = systemPromptOf(model, request, settings, prompt);
  if (system) return std::move(*system);
  fail(ErrorKind::kUnsupported, "this model's template starts no prompt with the system message. Format it for --raw.");
}

}  // namespace

void cacheListCommand(const Options& options) {
  const DiskUsage usage = listDiskStore(options.config.cacheDir);
  if (options.json) return printJson(usageToJson(usage));
  std::string text = fmt::format("{}: {}\n", options.config.cacheDir, describeEntries(usage.entries, usage.bytes));
  for (const DiskUsage::Pin& pin : usage.pins) {
    text += fmt::format("saved prompt, {}: {}\n", describeEntries(pin.entries, pin.bytes), printable(pin.label));
  }
  print(sanitizeUtf8(text));
}

void cacheClearCommand(const Options& options) {
  const DiskUsage usage = clearDiskStore(options.config.cacheDir);
  print(fmt::format("Removed {} and {}.\n", describeEntries(usage.entries, usage.bytes),
                    counted(std::ssize(usage.pins), "saved prompt")));
}

void cacheWarmCommand(const Options& options) {
  const std::string text = gatherSystemPrompt(options);
  OpenedModel model = openWithProgress(options.config);
  const SystemPrompt prompt = formatSystemPrompt(model, text, options);
  auto generator = loadGenerator(std::move(model), options.config, 1);

  const DeferInterrupts defer;
  const GenerationResult result = streamAnswer(generator->save(prompt, options.settings), Echo::kNothing);
  if (result.error) throw Error(*result.error);
  throwIfInterrupted();
  const SystemPromptKVCache saved = generator->savedPrompts().at(0);
  generator.reset();

  // The disk tier fails in silence, which is right for every command but this one.
  for (const DiskUsage::Pin& pin : listDiskStore(options.config.cacheDir).pins) {
    if (toHex(pin.name) != saved.kvCacheContent.id || pin.bytes < saved.kvCacheContent.bytes) continue;
    return print(fmt::format("Saved {}: {}.\n", counted(std::ssize(prompt.tokens), "token"), formatBytes(pin.bytes)));
  }
  fail(ErrorKind::kIo,
       "{} did not take the prompt's {} of state. Saved prompts may fill half of --cache-disk. Raise it, run `reprise "
       "cache clear`, or make room on the disk.",
       options.config.cacheDir, formatBytes(saved.kvCacheContent.bytes));
}

}  // namespace reprise::cli
