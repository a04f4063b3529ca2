#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "api/generator.h"
#include "base/files.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/shared_flags.h"

namespace reprise::cli {
namespace {

void addGuides(Flags& flags, GenerationSettings& settings) {
  using Type = GuidedDecodingParams::GuideType;
  const Flag& schema =
      flags.value("--json-schema", "FILE|JSON", "Hold the answer to this schema", [&settings](const std::string& text) {
        settings.guidedDecoding = {Type::kJsonSchema,
                                   text.starts_with('{') ? text : decodeText(readFile(text, kMaxJsonBytes))};
      });
  const auto takePattern = [&settings](const std::string& text) { settings.guidedDecoding = {Type::kRegex, text}; };
  flags.value("--regex", "PATTERN", "Hold the answer to this pattern", takePattern).excludes = &schema;
}

// For the commands that use one adapter at most.
void addSoleAdapter(CommandSyntax& command, Options& options) {
  addAdapterChoice(command, options.settings, "the only one");
  command.onChosen.emplace_back([&adapters = options.config.loraWeightsMap, &name = options.settings.loraWeightsName] {
    if (name || adapters.empty()) return;
    if (adapters.size() > 1) throw UsageError("several adapters are given. Choose one with --lora-name.");
    name = adapters.begin()->first;
  });
}

// For the commands that ask one model, in the terminal.
void addAsking(CommandSyntax& command, Options& options) {
  addLoading(command, options.config);
  addCache(command, options);
  addCompanions(command, options.config);
  addSoleAdapter(command, options);
  addSampling(command, options.settings, "the model's own");
}

void addAttachments(Flags& flags, Options& options) {
  flags.texts("--image", "FILE", options.images, "Show a vision model this image; may be repeated");
  flags.texts("--audio", "FILE", options.audios,
              "A recording, for a model that hears or --transcriber; may be repeated");
}

void addTranscribing(CommandSyntax& command, Options::Run& run, const Flag& json) {
  Flags flags(command, "With a Whisper model, such as openai/whisper-base");
  flags.text("--language", "CODE", run.language, "What is spoken, such as de or German (detected)");
  flags.toggle("--translate", run.translate, "Write it in English");
  flags.toggle("--timestamps", run.timestamps, "Give the time of each phrase").needs = &json;
  const auto choose = [&run](size_t chosen) { run.subtitles = static_cast<SubtitleFormat>(chosen); };
  flags.choice("--subtitles", {"srt", "vtt"}, "Print a subtitle file", choose).excludes = &json;
}

void defineRun(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("PROMPT", "", options.run.prompt, "What to ask. Piped standard input is added to it");
  Flag& system = flags.text("--system", "TEXT", options.system, "The system prompt");
  flags.toggle("--raw", options.run.raw, "Complete the text as it stands, with no chat template").excludes = &system;
  Flag& json = flags.toggle("--json", options.json, "Print one response object, as in a batch's output");
  flags.number("--logprobs", options.settings.numLogprobs, "The likeliest tokens to report at each step").needs = &json;
  flags.toggle("--timing", options.timing, "Add the time to the first token, and the others").needs = &json;
  addGuides(flags, options.settings);
  addAttachments(flags, options);
  addTranscribing(command, options.run, json);
  addAsking(command, options);
}

void defineChat(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("--system", "TEXT", options.system, "The system prompt");
  addAttachments(flags, options);
  addAsking(command, options);
}

void defineBatch(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("IN", "", options.input, "The requests, as JSON or JSON Lines").required = true;
  flags.text("-o,--output", "OUT", options.output, "Where the responses go; - for standard output").required = true;
  flags.toggle("--resume", options.batch.resume, "Keep the finished responses in OUT, and run the rest");
  flags.count("--batch-size", options.batch.size, "Replaces the file's batch_size");
  flags.toggle("--timing", options.timing, "Add each response's time to the first token, and the others");
  addLoading(command, options.config);
  addCache(command, options);
  addCompanions(command, options.config);
  addAdapterChoice(command, options.settings, "each request's lora_name");
  addSampling(command, options.settings, "the file's");
}

void defineServe(CommandSyntax& command, Options& options) {
  server::ServerOptions& own = options.serve;
  Flags flags(command, "Server");
  flags.text("--host", "ADDRESS", own.host, "Where to listen; 0.0.0.0 for every network (127.0.0.1)");
  flags.number("--port", own.port, "0 picks a free one (8000)");
  flags.text("--pipeline", "FILE", own.pipeline,
             "Serve the llm, whisper, piper, talker and code2wav stages of this file, in place of -m");
  flags.text("--served-model-name", "NAME", own.modelName, "What clients call the model (as given to -m)");
  flags.texts("--api-key", "KEY", own.apiKeys, "Ask clients for this key; may be repeated (REPRISE_API_KEY)");
  flags.texts("--allow-host", "NAME", own.allowedHosts, "A further name that clients may reach it by; may be repeated")
      .splitsAtCommas = true;
  flags.texts("--cors", "ORIGIN", own.corsOrigins, "Let pages from this origin, or * for any, call it; may be repeated")
      .splitsAtCommas = true;

  Flags limits(command, "Limits");
  limits.size("--max-body", own.maxBodyBytes, "Of a request (16M, or a thousandth of --memory)");
  limits.count("--max-audio", own.maxAudioSeconds, "Seconds of a recording (7200, or fewer to suit --memory)");
  limits.count("--max-json-depth", own.maxJsonDepth, "Of a request's nesting (64)");
  limits.number("--max-queue", own.maxQueue, "Requests that may wait for their turn (256)");
  limits.count("--max-connections", own.maxConnections, "Open at once (2048)");
  limits.count("--idle-timeout", own.idleSeconds, "Seconds until an unused connection is closed (300)");
  limits.count("--slow-timeout", own.slowSeconds, "Seconds that a client may stall in sending or reading (30)");
  limits.count("--drain-timeout", own.drainSeconds, "Seconds that answers get to finish after a signal to stop (60)");
  addLoading(command, options.config);
  addCache(command, options);
  addCompanions(command, options.config);
  addSampling(command, options.settings, "the model's own", "as the template has it");
}

#ifndef REPRISE_HAS_SERVER
void refuseToServe(const Options& /*options*/) {
  fail(ErrorKind::kUnsupported, "this build has no server. Configure it with -DREPRISE_BUILD_SERVER=ON.");
}
constexpr auto kServe = refuseToServe;
#else
constexpr auto kServe = serveCommand;
#endif

void definePull(CommandSyntax& command, Options& options) { addModel(command, options.config, true); }

void defineInfo(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.toggle("--json", options.json, "Print JSON");
  flags.text("--params", "JSON", options.pipeline.params, "For a multi-stage model, the request to size it for");
  addLoading(command, options.config, true);
  addCache(command, options);
  addCompanions(command, options.config);
}

void defineTokenize(CommandSyntax& command, Options& options) { addModel(command, options.config); }

void defineQuantize(CommandSyntax& command, Options& options) {
  Flags(command, "Options").text("-o,--output", "OUT.gguf", options.output, "The file to write").required = true;
  addModel(command, options.config);
  addWeights(command, options.config, "Precision of the matrices (q8)");
}

void definePerplexity(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  Options::Perplexity& own = options.perplexity;
  flags.text("FILE", "", options.input, "The text to score, in chunks of --context tokens (512)").required = true;
  flags.count("--chunks", own.chunks, "Score only the first chunks");
  Flag& reference =
      flags.text("--reference", "MODEL", own.reference, "Compare with this model's stored weights (the same model)");
  flags.toggle("--no-reference", own.noReference, "Report only the perplexity").excludes = &reference;
  flags.toggle("--json", options.json, "Print JSON");
  addLoading(command, options.config);
}

void defineBench(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  Options::Bench& own = options.bench;
  const std::vector<std::string> tests = {"prefill", "decode", "streams", "depth", "verify"};
  flags
      .choice("--tests", tests, "The tests to run, with commas between (all but verify)",
              [&own, tests](size_t chosen) { own.tests.push_back(tests[chosen]); })
      .splitsAtCommas = true;
  flags.count("--prefill", own.prefill, "Tokens of the prefill test (512)");
  flags.count("--decode", own.decode, "Tokens that each of the other tests decodes (128)");
  flags.count("--streams", own.streams, "Sequences that the streams test decodes together (8)");
  flags.count("--depth", own.depth, "Tokens that come before the depth test's (4096) and the verify test's (512)");
  flags.count("--verify", own.verify, "Tokens in each step of the verify test (4)");
  flags.count("--repeat", own.repeat, "Timed runs of each test, after a warm-up (5)");
  flags.toggle("--no-ceilings", own.noCeilings, "Do not measure the machine's bandwidth and arithmetic peaks");
  flags.toggle("--profile", own.profile, "Give time, bandwidth and arithmetic for each kind of op");
  flags.toggle("--json", options.json, "Print JSON");
  addLoading(command, options.config);
}

void defineCacheList(CommandSyntax& command, Options& options) {
  Flags(command, "Options").toggle("--json", options.json, "Print JSON");
  addCacheDir(command, options.config, "The folder to show").required = true;
}

void defineCacheClear(CommandSyntax& command, Options& options) {
  addCacheDir(command, options.config, "The folder to empty").required = true;
}

void defineCacheWarm(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("--system,PROMPT", "TEXT", options.system, "The system prompt; without it, standard input");
  flags.toggle("--raw", options.run.raw, "The text is already templated");
  flags.choice("--think", {"off", "on"}, "For a template that writes this into the system prompt (off)",
               [&options](size_t chosen) { options.settings.enableThinking = chosen == 1; });
  addLoading(command, options.config);
  addCache(command, options).required = true;
  addCompanions(command, options.config);
  addSoleAdapter(command, options);
}

void definePipelineCheck(CommandSyntax& command, Options& options) {
  Flags flags(command, "Options");
  flags.text("FILE", "", options.input, "The pipeline's file, or a multi-stage model's folder").required = true;
  flags.toggle("--dot", options.pipeline.dot, "Print the graph for Graphviz");
}

void definePipelineRun(CommandSyntax& command, Options& options) {
  Options::Pipeline& own = options.pipeline;
  Flags flags(command, "Options");
  flags.text("FILE", "", options.input, "The pipeline's file; without one, -m gives the stages");
  flags.text("--text", "TEXT", own.text, "What to say or ask; - for standard input");
  flags.text("--audio", "FILE", own.audio, "A recording; - for standard input");
  flags.texts("--image", "FILE", own.images, "An image; may be repeated, for frames of one size");
  flags.text("--system", "TEXT", options.system, "Replaces the file's system prompt");
  flags.text("--params", "JSON", own.params, R"(Settings for the stages, such as {"speed": 1.2})");
  Flags outputs(command, "Outputs (text goes to standard output)");
  outputs.text("--out-audio", "FILE", own.outAudio,
               "A 16-bit WAV; - streams it to standard output, in place of the text");
  outputs.text("--out-video", "PATH", own.outVideo,
               "An .mp4 file, made by ffmpeg, or a folder for the frames and the sound");
  outputs.text("--report", "FILE", own.report, "The route, timings and diagnostics, as JSON");
  outputs.text("--trace", "FILE", own.trace, "A timeline that Perfetto opens");
  addLoading(command, options.config);
  std::ranges::find(command.flags, "-m,--model", &Flag::names)->help =
      "A model that needs no file: a folder, a .gguf file, a Piper voice's .onnx file or a hub name";
  options.config.model.clear();
  addCache(command, options);
  addCompanions(command, options.config);
  addAdapterChoice(command, options.settings, "none");
  addSampling(command, options.settings, "the file's");
}

struct Command {
  const char* name;
  const char* job;
  void (*define)(CommandSyntax&, Options&);
  void (*run)(const Options&);
};

constexpr std::array<Command, 3> kCacheActions = {{
    {"list", "Show what the folder holds", defineCacheList, cacheListCommand},
    {"clear", "Empty the folder", defineCacheClear, cacheClearCommand},
    {"warm", "Compute a system prompt, and pin it in the folder", defineCacheWarm, cacheWarmCommand},
}};

constexpr std::array<Command, 2> kPipelineActions = {{
    {"check", "Check a pipeline's file, and print its graph", definePipelineCheck, pipelineCheckCommand},
    {"run", "Run one request through a pipeline", definePipelineRun, pipelineRunCommand},
}};

void addActions(std::span<const Command> actions, CommandSyntax& command, Options& options) {
  for (const Command& action : actions) {
    CommandSyntax& own = command.commands.emplace_back(CommandSyntax{action.name, action.job});
    action.define(own, options);
    own.onChosen.emplace_back([&options, run = action.run] { options.action = run; });
  }
}

void runAction(const Options& options, std::string_view choices) {
  if (options.action == nullptr) throw UsageError(fmt::format("say what to do: {}.", choices));
  options.action(options);
}

void defineCache(CommandSyntax& command, Options& options) { addActions(kCacheActions, command, options); }
void cacheCommand(const Options& options) { runAction(options, "`reprise cache list`, `clear` or `warm`"); }

void definePipeline(CommandSyntax& command, Options& options) { addActions(kPipelineActions, command, options); }
void pipelineCommand(const Options& options) { runAction(options, "`reprise pipeline check` or `run`"); }

constexpr std::array<Command, 12> kCommands = {{
    {"run", "Stream one answer", defineRun, runCommand},
    {"chat", "Hold a conversation in the terminal", defineChat, chatCommand},
    {"batch", "Run a file of requests", defineBatch, batchCommand},
    {"serve", "Serve the OpenAI and Anthropic APIs, and a chat page", defineServe, kServe},
    {"pipeline", "Check or run several models joined into one request", definePipeline, pipelineCommand},
    {"pull", "Download a model, or those of a pipeline's file, so that it then runs offline", definePull, pullCommand},
    {"info", "Say what a model is, what memory it needs and whether it is supported", defineInfo, infoCommand},
    {"tokenize", "Turn standard input into a JSON array of token ids", defineTokenize, tokenizeCommand},
    {"quantize", "Write a model as one GGUF file", defineQuantize, quantizeCommand},
    {"perplexity", "Measure quality on a text, and what quantising costs", definePerplexity, perplexityCommand},
    {"bench", "Measure speed against the machine's ceilings", defineBench, benchCommand},
    {"cache", "Show or empty the context cache on disk, or save a system prompt in it", defineCache, cacheCommand},
}};

}  // namespace

void runCommandLine(int argc, const char* const* argv) {
  const std::string_view name = argc > 1 ? argv[1] : "";
  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  Options options;
  CommandSyntax program{"reprise", "Runs language models, fast, on this machine."};
  if (command != kCommands.end()) {
    command->define(program.commands.emplace_back(CommandSyntax{command->name, command->job}), options);
  } else {
    for (const Command& each : kCommands) program.commands.push_back({each.name, each.job});
    if (name != "--help" && name != "-h" && name != "--version") {
      const std::string problem =
          name.empty() ? "no command given" : fmt::format("\"{}\" is no command", printable(name));
      throw UsageError(fmt::format("{}.\n\n{}", problem, helpOf(program)));
    }
  }

  if (const std::optional<std::string> asked = parseArguments(program, argc, argv)) return print(*asked);
  asUsage([&] {
    checkSettings(options.settings);
    checkConfig(options.config);
  });
  // A missing GPU is reported before any download.
  if (options.config.device == Device::kCuda) chooseDevice(options.config);
  command->run(options);
}

}  // namespace reprise::cli
