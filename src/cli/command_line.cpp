// The only file that sees CLI11, which is slow to compile.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <limits>

#include "api/generator.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cache/reuse_config.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace reprise::cli {
namespace {

constexpr int kMaxCount = 1 << 24;

// CLI11 would read "010" as octal, wrap "-1" into an unsigned number, and take an empty value for 0.
template <class T>
T parseNumber(const std::string& text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return value;
  const char* kind = std::is_unsigned_v<T> ? "a whole number from 0" : "a whole number";
  fail(ErrorKind::kInvalidInput, "\"{}\" is {} {}.", printable(text),
       error == std::errc::result_out_of_range ? "too large for" : "not", std::is_integral_v<T> ? kind : "a number");
}

// Adds flags to one command, under one heading of its help.
class Flags {
 public:
  Flags(CLI::App& command, std::string heading) : command_(command), heading_(std::move(heading)) {}

  // `take` may throw an Error, which becomes a usage error that names the flag.
  CLI::Option* value(const std::string& names, const std::string& shape, const std::string& help,
                     const std::function<void(const std::string&)>& take) {
    const auto takeAll = [names, take](const CLI::results_t& texts) {
      try {
        std::ranges::for_each(texts, take);
      } catch (const Error& error) {
        throw UsageError(fmt::format("{}: {}", names, error.what()));
      }
      return true;
    };
    return command_.add_option(names, CLI::callback_t(takeAll), help)
        ->type_name(shape)
        ->group(heading_)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  template <class Target>
  CLI::Option* text(const std::string& names, const std::string& shape, Target& target, const std::string& help) {
    return value(names, shape, help, [&target](const std::string& text) { target = text; });
  }

  template <class T>
  CLI::Option* number(const std::string& names, std::optional<T>& target, const std::string& help) {
    return value(names, std::is_integral_v<T> ? "N" : "X", help,
                 [&target](const std::string& text) { target = parseNumber<T>(text); });
  }

  template <class Target>
  CLI::Option* count(const std::string& names, Target& target, const std::string& help) {
    return value(names, "N", help, [&target](const std::string& text) {
      const int count = parseNumber<int>(text);
      if (count < 1 || count > kMaxCount) {
        fail(ErrorKind::kInvalidInput, "{} is not from 1 to {}.", count, withCommas(kMaxCount));
      }
      target = count;
    });
  }

  CLI::Option* size(const std::string& names, uint64_t& target, const std::string& help) {
    return value(names, "SIZE", help, [&target](const std::string& text) {
      target = parseBytes(text);
      if (target == 0) fail(ErrorKind::kInvalidInput, "the limit must be above 0.");
    });
  }

  // `take` gets the place of the chosen word.
  CLI::Option* choice(const std::string& names, const std::vector<std::string>& words, const std::string& help,
                      const std::function<void(size_t)>& take) {
    return value(names, fmt::format("{}", fmt::join(words, "|")), help, [words, take](const std::string& text) {
      const auto chosen = std::ranges::find(words, text);
      if (chosen == words.end()) {
        fail(ErrorKind::kInvalidInput, "\"{}\" is not one of {}.", printable(text), fmt::join(words, ", "));
      }
      take(chosen - words.begin());
    });
  }

  template <class Target>
  CLI::Option* toggle(const std::string& names, Target& target, const std::string& help, bool to = true) {
    return command_
        .add_flag_callback(
            names, [&target, to] { target = to; }, help)
        ->group(heading_);
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

// With `positional`, the name needs no -m before it.
void addModel(CLI::App& command, RuntimeConfig& config, bool positional = false) {
  Flags(command, "Model")
      .text(positional ? "-m,--model,MODEL" : "-m,--model", "MODEL", config.model,
            fmt::format("A folder, a .gguf file, or a hub name with an optional :QUANT or @revision ({})",
                        kDefaultModel));
}

void addWeights(CLI::App& command, RuntimeConfig& config, const std::string& help) {
  Flags(command, "Model").choice("--weights", {"stored", "q8", "q4"}, help, [&config](size_t chosen) {
    config.weights = std::array{WeightPrecision::kStored, WeightPrecision::kQ8, WeightPrecision::kQ4}[chosen];
  });
}

void addLoading(CLI::App& command, RuntimeConfig& config, bool positional = false) {
  addModel(command, config, positional);
  addWeights(command, config, "Precision of the matrices (stored for a GGUF, q8 for safetensors)");
  Flags flags(command, "Model");
  flags.choice("--kv", {"f32", "f16", "q8"}, "Precision of attention state (f16)", [&config](size_t chosen) {
    config.kv = std::array{KvPrecision::kF32, KvPrecision::kF16, KvPrecision::kQ8}[chosen];
  });
  flags.value("--device", "auto|cpu", "Where it runs (auto)", [](const std::string& device) {
    if (device == "cuda") throw std::runtime_error("this build has no CUDA back end. Use --device cpu.");
    if (device == "auto" || device == "cpu") return;
    fail(ErrorKind::kInvalidInput, "\"{}\" is not one of auto, cpu.", printable(device));
  });
  flags.count("--threads", config.threads, "Threads to compute with (the usable cores)");
  flags.count("--window", config.window, "Make layers of full attention see only this many tokens; changes answers");
  flags.value("--sink-tokens", "N", "With --window, tokens at the start that stay in sight (0)",
              [&config](const std::string& text) { config.sinkTokens = parseNumber<int>(text); });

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

CLI::Option* addCacheDir(CLI::App& command, RuntimeConfig& config, const std::string& help) {
  return Flags(command, "Context cache").value("--cache-dir", "DIR", help, [&config](const std::string& folder) {
    if (folder.empty()) fail(ErrorKind::kInvalidInput, "the folder's name is empty.");
    config.cacheDir = folder;
  });
}

void addRetention(CLI::App& command, BlockReuseConfig& reuse) {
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

// Returns --cache-dir.
CLI::Option* addCache(CLI::App& command, Options& options) {
  CLI::Option* folder = addCacheDir(command, options.config, "Keep the cache in this folder too, for later runs");
  Flags flags(command, "Context cache");
  flags.size("--cache-disk", options.config.cacheDiskBytes,
             fmt::format("The most that the folder holds ({})", formatBytes(kDefaultCacheDiskBytes)));
  flags.text("--cache-salt", "TEXT", options.settings.cacheSalt, "Share state only with requests that have this salt");
  addRetention(command, options.config.blockReuseConfig);
  return folder;
}

void addSampling(CLI::App& command, GenerationSettings& settings, const std::string& defaults) {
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
  flags.value("--stop", "TEXT", "End the answer before this text; may be repeated",
              [&settings](const std::string& text) { settings.stopStrings.push_back(text); });
  flags.toggle("--ignore-eos", settings.ignoreEos, "Go on past an end token");
  flags.value("--think", "on|off|N", "Thinking, or a budget of tokens for it (off)",
              [&settings](const std::string& text) {
                settings.enableThinking = text != "off";
                settings.thinkingBudget.reset();
                if (text != "on" && text != "off") settings.thinkingBudget = parseNumber<int64_t>(text);
              });
}

void defineRun(CLI::App& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("PROMPT", "", options.run.prompt, "What to ask. Piped standard input is added to it");
  CLI::Option* system = flags.text("--system", "TEXT", options.system, "The system prompt");
  flags.toggle("--raw", options.run.raw, "Complete the text as it stands, with no chat template")->excludes(system);
  CLI::Option* json = flags.toggle("--json", options.json, "Print one response object, as in a batch's output");
  flags.number("--logprobs", options.settings.numLogprobs, "The likeliest tokens to report at each step")->needs(json);
  flags.toggle("--timing", options.timing, "Add the time to the first token, and the others")->needs(json);
  addLoading(command, options.config);
  addCache(command, options);
  addSampling(command, options.settings, "the model's own");
}

void defineChat(CLI::App& command, Options& options) {
  Flags(command, "Options").text("--system", "TEXT", options.system, "The system prompt");
  addLoading(command, options.config);
  addCache(command, options);
  addSampling(command, options.settings, "the model's own");
}

void defineBatch(CLI::App& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("IN", "", options.input, "The requests, as JSON or JSON Lines")->required();
  flags.text("-o,--output", "OUT", options.output, "Where the responses go; - for standard output")->required();
  flags.toggle("--resume", options.batch.resume, "Keep the finished responses in OUT, and run the rest");
  flags.count("--batch-size", options.batch.size, "Replaces the file's batch_size");
  flags.toggle("--timing", options.timing, "Add each response's time to the first token, and the others");
  addLoading(command, options.config);
  addCache(command, options);
  addSampling(command, options.settings, "the file's");
}

void definePull(CLI::App& command, Options& options) { addModel(command, options.config, true); }

void defineInfo(CLI::App& command, Options& options) {
  Flags(command, "Options").toggle("--json", options.json, "Print JSON");
  addLoading(command, options.config, true);
  addCache(command, options);
}

void defineTokenize(CLI::App& command, Options& options) { addModel(command, options.config); }

void defineQuantize(CLI::App& command, Options& options) {
  Flags(command, "Options").text("-o,--output", "OUT.gguf", options.output, "The file to write")->required();
  addModel(command, options.config);
  addWeights(command, options.config, "Precision of the matrices (q8)");
}

void definePerplexity(CLI::App& command, Options& options) {
  Flags flags(command, "Options");
  Options::Perplexity& own = options.perplexity;
  flags.text("FILE", "", options.input, "The text to score, in chunks of --context tokens (512)")->required();
  flags.count("--chunks", own.chunks, "Score only the first chunks");
  CLI::Option* reference =
      flags.text("--reference", "MODEL", own.reference, "Compare with this model's stored weights (the same model)");
  flags.toggle("--no-reference", own.noReference, "Report only the perplexity")->excludes(reference);
  flags.toggle("--json", options.json, "Print JSON");
  addLoading(command, options.config);
}

void defineBench(CLI::App& command, Options& options) {
  Flags flags(command, "Options");
  Options::Bench& own = options.bench;
  const std::vector<std::string> tests = {"prefill", "decode", "streams", "depth"};
  flags
      .choice("--tests", tests, "The tests to run, with commas between (all)",
              [&own, tests](size_t chosen) { own.tests.push_back(tests[chosen]); })
      ->delimiter(',');
  flags.count("--prefill", own.prefill, "Tokens of the prefill test (512)");
  flags.count("--decode", own.decode, "Tokens that each of the other tests decodes (128)");
  flags.count("--streams", own.streams, "Sequences that the streams test decodes together (8)");
  flags.count("--depth", own.depth, "Tokens that come before the depth test's (4096)");
  flags.count("--repeat", own.repeat, "Timed runs of each test, after a warm-up (5)");
  flags.toggle("--no-ceilings", own.noCeilings, "Do not measure the machine's bandwidth and arithmetic peaks");
  flags.toggle("--profile", own.profile, "Give time, bandwidth and arithmetic for each kind of op");
  flags.toggle("--json", options.json, "Print JSON");
  addLoading(command, options.config);
}

void defineCacheList(CLI::App& command, Options& options) {
  Flags(command, "Options").toggle("--json", options.json, "Print JSON");
  addCacheDir(command, options.config, "The folder to show")->required();
}

void defineCacheClear(CLI::App& command, Options& options) {
  addCacheDir(command, options.config, "The folder to empty")->required();
}

void defineCacheWarm(CLI::App& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("--system,PROMPT", "TEXT", options.system, "The system prompt; without it, standard input");
  flags.toggle("--raw", options.run.raw, "The text is already templated");
  flags.choice("--think", {"off", "on"}, "For a template that writes this into the system prompt (off)",
               [&options](size_t chosen) { options.settings.enableThinking = chosen == 1; });
  addLoading(command, options.config);
  addCache(command, options)->required();
}

struct Command {
  const char* name;
  const char* job;
  void (*define)(CLI::App&, Options&);
  void (*run)(const Options&);
};

constexpr std::array<Command, 3> kCacheActions = {{
    {"list", "Show what the folder holds", defineCacheList, cacheListCommand},
    {"clear", "Empty the folder", defineCacheClear, cacheClearCommand},
    {"warm", "Compute a system prompt, and pin it in the folder", defineCacheWarm, cacheWarmCommand},
}};

void defineCache(CLI::App& command, Options& options) {
  for (const Command& action : kCacheActions) {
    CLI::App& own = *command.add_subcommand(action.name, action.job)->group("Commands");
    action.define(own, options);
    own.callback([&options, &action] { options.cacheAction = action.run; });
  }
  // With one at most, a system prompt may be the word "clear".
  command.require_subcommand(0, 1);
}

void cacheCommand(const Options& options) {
  if (options.cacheAction == nullptr) throw UsageError("say what to do: `reprise cache list`, `clear` or `warm`.");
  options.cacheAction(options);
}

constexpr std::array<Command, 10> kCommands = {{
    {"run", "Stream one answer", defineRun, runCommand},
    {"chat", "Hold a conversation in the terminal", defineChat, chatCommand},
    {"batch", "Run a file of requests", defineBatch, batchCommand},
    {"pull", "Download a model, so that it then runs offline", definePull, pullCommand},
    {"info", "Say what a model is, what memory it needs and whether it is supported", defineInfo, infoCommand},
    {"tokenize", "Turn standard input into a JSON array of token ids", defineTokenize, tokenizeCommand},
    {"quantize", "Write a model as one GGUF file", defineQuantize, quantizeCommand},
    {"perplexity", "Measure quality on a text, and what quantising costs", definePerplexity, perplexityCommand},
    {"bench", "Measure speed against the machine's ceilings", defineBench, benchCommand},
    {"cache", "Show or empty the context cache on disk, or save a system prompt in it", defineCache, cacheCommand},
}};

}  // namespace

void runCommandLine(int argc, const char* const* argv) {
  CLI::App app("Runs language models, fast, on this machine.", "reprise");
  app.set_version_flag("--version", "reprise " REPRISE_VERSION);
  app.footer("Try: reprise run \"Why is the sky blue?\"\n`reprise COMMAND --help` lists a command's flags.");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  Options options;

  const std::string_view name = argc > 1 ? argv[1] : "";
  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  const bool named = command != kCommands.end();
  if (named) {
    // No other command is defined, so that a prompt may be the word "chat".
    command->define(*app.add_subcommand(command->name, command->job)->footer(""), options);
  } else {
    for (const Command& each : kCommands) app.add_subcommand(each.name, each.job)->group("Commands");
  }

  try {
    if (named || name == "--help" || name == "-h" || name == "--version") app.parse(argc, argv);
    checkSettings(options.settings);
    checkConfig(options.config);
  } catch (const CLI::CallForHelp&) {
    return print(app.help());
  } catch (const CLI::CallForVersion&) {
    return print(app.version() + "\n");
  } catch (const CLI::ExtrasError& error) {
    throw UsageError(
        fmt::format("{}. Put a text with spaces in quotes, and see `reprise {} --help`.", error.what(), name));
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}. See `reprise {} --help`.", error.what(), name));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  if (!named) {
    const std::string problem =
        name.empty() ? "no command given" : fmt::format("\"{}\" is no command", printable(name));
    throw UsageError(fmt::format("{}.\n\n{}", problem, app.help()));
  }
  command->run(options);
}

}  // namespace reprise::cli
