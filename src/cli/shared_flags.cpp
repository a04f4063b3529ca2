#include "cli/shared_flags.h"

#include <fmt/format.h>

#include <array>

#include "api/defaults.h"
#include "base/enum_names.h"
#include "base/numbers.h"
#include "cache/reuse_config.h"
#include "device/device.h"
#include "engine/speculation/draft_spec.h"

namespace reprise::cli {
namespace {

// It offers the enum's values from `first` on.
template <class Enum>
void addChoice(Flags& flags, const std::string& name, Enum& target, const std::string& help, Enum first = {}) {
  const auto skipped = static_cast<size_t>(first);
  const std::vector<std::string> words(kEnumNames<Enum>.begin() + skipped, kEnumNames<Enum>.end());
  flags.choice(name, words, help, [&target, skipped](size_t chosen) { target = static_cast<Enum>(skipped + chosen); });
}

void addRetention(CommandSyntax& command, BlockReuseConfig& reuse) {
  Flags flags(command, "Context cache");
  const auto field = [&](const char* flag, const char* shape, const char* key, const char* help) {
    flags.value(flag, shape, help, [&reuse, key](const std::string& text) { setField(reuse, key, text); });
  };
  const auto points = [&](const char* flag, const char* key, std::vector<int>& list, const char* help) {
    flags.value(flag, "N,...", help, [&reuse, &list, key](const std::string& text) {
      const std::vector<int> earlier = list;
      setField(reuse, key, text);
      list.insert(list.begin(), earlier.begin(), earlier.end());
    });
  };
  flags.toggle("--no-reuse", reuse.enableReuse, "Compute every prompt from its start", false);
  field("--partial-reuse", "on|off", "partial_reuse", "Reuse the matching start of a page (on)");
  field("--reuse-policy", "POLICY", "policy", "all_reusable, per_request or per_conversation (all_reusable)");
  field("--max-num-turns", "N", "max_num_turns", "Turns of a conversation that per_conversation keeps (1)");
  field("--swa-endpoint-rewind-tokens", "N", "swa_endpoint_rewind_tokens",
        "Evict last the window pages that a rewind of this many tokens needs (0)");
  flags.toggle("--swa-scratch", reuse.swaScratch, "Never keep window pages that their own chunk leaves behind");
  flags.toggle("--branch-snapshot", reuse.enableBranchSnapshot, "Keep state where a prompt leaves the cached prefix");
  field("--snapshots", "auto|manual", "snapshots",
        "auto keeps state wherever a later prompt is likely to go on (auto)");
  field("--snapshot-interval", "N", "snapshot_interval", "Tokens between snapshots of recurrent state (0: none)");
  points("--snapshot-from-start", "snapshot_from_start", reuse.snapshotFromStart, "Snapshots after this many tokens");
  points("--snapshot-from-end", "snapshot_from_end", reuse.snapshotFromEnd, "Snapshots this far before a prompt's end");
}

// A path alone lends the adapter its last name.
void addAdapter(const std::string& text, RuntimeConfig& config) {
  const size_t equals = text.find('=');
  const bool named = equals != std::string::npos && text.find('/') > equals;
  const std::string path = named ? text.substr(equals + 1) : text;
  const std::string name =
      named ? text.substr(0, equals)
            : std::filesystem::path(path.substr(0, path.find_last_not_of('/') + 1)).filename().string();
  if (name.empty() || path.empty()) fail(ErrorKind::kInvalidInput, "\"{}\" is not NAME=PATH.", printable(text));
  if (!config.loraWeightsMap.emplace(name, path).second) {
    fail(ErrorKind::kInvalidInput, "two adapters are called \"{}\". Give each its own name.", printable(name));
  }
}

}  // namespace

void addModel(CommandSyntax& command, RuntimeConfig& config, bool positional) {
  Flags(command, "Model")
      .text(positional ? "-m,--model,MODEL" : "-m,--model", "MODEL", config.model,
            fmt::format("A folder, a .gguf file, or a hub name with an optional :QUANT or @revision ({})",
                        kDefaultModel));
}

void addWeights(CommandSyntax& command, RuntimeConfig& config, const std::string& help) {
  Flags flags(command, "Model");
  addChoice(flags, "--weights", config.weights, help, WeightPrecision::kStored);
}

void addLoading(CommandSyntax& command, RuntimeConfig& config, bool positional) {
  addModel(command, config, positional);
  addWeights(command, config, "Precision of the matrices (stored for a GGUF, q8 for safetensors)");
  Flags flags(command, "Model");
  addChoice(flags, "--kv", config.kv, "Precision of attention state (f16)");
  addChoice(flags, "--device", config.device, "Where it runs (auto: a GPU if there is one)");
  flags.count("--tensor-parallel", config.tensorParallel, "Devices that share each layer (1)", kMaxRanks);
  flags.toggle("--no-graphs", config.graphs, "On a GPU, launch each kernel of a decode step by itself", false);
  flags.count("--threads", config.threads, "Threads to compute with (the usable cores)");
  flags.count("--window", config.window, "Make layers of full attention see only this many tokens; changes answers");
  flags.number("--sink-tokens", config.sinkTokens, "With --window, tokens at the start that stay in sight (0)");

  Flags sizes(command, "Sizes (derived from the model and the memory unless given)");
  sizes.size("--memory", config.memoryBytes, "A limit for the whole process, such as 800M or 4G");
  sizes.count("--context", config.context, "Tokens of one request, prompt and answer together");
  sizes.count("--max-batch", config.maxBatch, "Requests that run at once");
  sizes.count("--prefill-chunk", config.prefillChunk, "Prompt tokens in one step");
  std::vector<std::string> pageSizes;
  for (int size = 4; size <= 256; size *= 2) pageSizes.push_back(std::to_string(size));
  sizes.choice("--page-size", pageSizes, "Tokens in a page of attention state",
               [&config](size_t chosen) { config.pageSize = 4 << chosen; });
  sizes.count("--cache-pages", config.cachePages, "Pages of attention state for each kind of layer");
}

Flag& addCacheDir(CommandSyntax& command, RuntimeConfig& config, const std::string& help) {
  return Flags(command, "Context cache").value("--cache-dir", "DIR", help, [&config](const std::string& folder) {
    if (folder.empty()) fail(ErrorKind::kInvalidInput, "the folder's name is empty.");
    config.cacheDir = folder;
  });
}

Flag& addCache(CommandSyntax& command, Options& options) {
  Flag& folder = addCacheDir(command, options.config, "Keep the cache in this folder too, for later runs");
  Flags flags(command, "Context cache");
  flags.size("--cache-disk", options.config.cacheDiskBytes,
             fmt::format("The most that the folder holds ({})", formatBytes(cacheDiskBytesOf({}))));
  flags.text("--cache-salt", "TEXT", options.settings.cacheSalt, "Share state only with requests that have this salt");
  addRetention(command, options.config.blockReuseConfig);
  return folder;
}

void addCompanions(CommandSyntax& command, RuntimeConfig& config) {
  Flags(command, "Adapters")
      .value("--lora", "NAME=PATH", "A LoRA adapter's folder or hub name; may be repeated",
             [&config](const std::string& text) { addAdapter(text, config); });
  Flags media(command, "Images and audio");
  media.text("--mmproj,--multimodal-dir", "PATH|none", config.multimodalDir,
             "The image encoder: an mmproj file, a folder or a hub name (the model's own)");
  media.count("--image-max-tokens", config.imageMaxTokens,
              fmt::format("Larger images are scaled down to this ({})", imageMaxTokensOf({})));
  media.text("--transcriber", "MODEL", config.transcriber, "A Whisper model that turns audio into text (none)");
  Flags flags(command, "Speculation (never changes an answer)");
  flags.value("--draft", "MODEL|ngram|mtp|none",
              "What guesses the next tokens; MODEL is a smaller one or an EAGLE-3 head",
              [&config](const std::string& text) {
                if (text.empty()) fail(ErrorKind::kInvalidInput, "the name is empty. To guess nothing, say none.");
                config.draft = text == "off" ? "none" : text;
              });
  flags.count("--draft-tokens", config.draftTokens, "Guess this many in each step (as many as pay)", kMaxDraftTokens);
}

void addAdapterChoice(CommandSyntax& command, GenerationSettings& settings, const std::string& byDefault) {
  Flags(command, "Adapters")
      .text("--lora-name", "NAME", settings.loraWeightsName, fmt::format("The adapter to use ({})", byDefault));
}

void addSampling(CommandSyntax& command, GenerationSettings& settings, const std::string& defaults,
                 const std::string& thinking) {
  Flags flags(command, fmt::format("Sampling ({} unless given)", defaults));
  flags.count("--max-tokens", settings.maxGenerateLength, "The longest answer");
  flags.number("--temperature", settings.temperature, "0 always takes the likeliest token");
  flags.number("--top-k", settings.topK, "Keep this many of the likeliest tokens; 0 keeps all");
  flags.number("--top-p", settings.topP, "Keep the likeliest tokens that add up to this probability");
  flags.number("--min-p", settings.minP, "Drop tokens below this share of the best one's probability");
  flags.number("--repetition-penalty", settings.repetitionPenalty, "Above 1 discourages the tokens seen so far");
  flags.number("--presence-penalty", settings.presencePenalty, "Taken off the logit of each token of the answer");
  flags.number("--frequency-penalty", settings.frequencyPenalty, "The same, for every time that it occurs");
  flags.number("--seed", settings.samplingSeed, "Makes sampling repeatable");
  flags.texts("--stop", "TEXT", settings.stopStrings, "End the answer before this text; may be repeated");
  flags.toggle("--ignore-eos", settings.ignoreEos, "Go on past an end token");
  flags.value("--think", "on|off|N", fmt::format("Thinking, or a budget of tokens for it ({})", thinking),
              [&settings](const std::string& text) {
                settings.enableThinking = text != "off";
                settings.thinkingBudget.reset();
                if (text != "on" && text != "off") settings.thinkingBudget = parseNumber<int64_t>(text);
              });
}

}  // namespace reprise::cli
