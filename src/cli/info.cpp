#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "base/words.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/pipeline_info.h"
#include "cli/quantized_weights.h"
#include "cli/transcribe.h"
#include "engine/speech/transcriber.h"
#include "models/omni/audio_encoder.h"
#include "models/vision/vision_encoder.h"

namespace reprise::cli {
namespace {

std::array<const StatePlan*, 2> statesOf(const MemoryPlan& plan) { return {&plan, &plan.draft}; }

// What the process takes with one request of this many tokens, and nothing retained.
uint64_t bytesFor(const MemoryPlan& plan, int tokens) {
  uint64_t bytes = plan.total() - plan.cache();
  for (const StatePlan* state : statesOf(plan)) {
    for (int pool = 0; pool < state->poolCount(); ++pool) {
      bytes += state->bytesOf(pool, std::min(state->pools[pool].perSequence, ceilDiv(tokens, plan.limits.pageSize)));
    }
  }
  return bytes;
}

uint64_t bytesPerToken(const MemoryPlan& plan) {
  uint64_t bytes = 0;
  for (const StatePlan* state : statesOf(plan)) {
    for (size_t group = 0; group < state->limits.pages.size(); ++group) bytes += state->pools[group].blockBytes;
  }
  return bytes / plan.limits.pageSize;
}

std::string describePools(const Program& program, const MemoryPlan& plan) {
  std::vector<std::string> lines;
  for (int pool = 0; pool < plan.poolCount(); ++pool) {
    const std::string size = formatBytes(plan.pools[pool].blockBytes);
    if (pool == program.recurrentPool()) {
      lines.push_back(fmt::format("recurrent state: {} of {}", counted(plan.blocks(pool), "slot"), size));
      continue;
    }
    const int window = program.pageGroups[pool].window;
    lines.push_back(fmt::format("{}: {} of {} tokens and {}",
                                window > 0 ? "window of " + withCommas(window) : "full attention",
                                counted(plan.blocks(pool), "page"), plan.limits.pageSize, size));
  }
  return listed(lines, "; ");
}

Json poolsToJson(const Program& program, const MemoryPlan& plan) {
  Json pools = Json::array();
  for (int pool = 0; pool < plan.poolCount(); ++pool) {
    const bool recurrent = pool == program.recurrentPool();
    const Reach reach = recurrent ? Reach{} : program.pageGroups[pool];
    const char* attention = reach.window > 0 ? "window" : "full";
    pools.push_back({{"kind", recurrent ? "recurrent" : attention},
                     {"window", reach.window},
                     {"sink_tokens", reach.sinks},
                     {"blocks", plan.blocks(pool)},
                     {"block_bytes", plan.pools[pool].blockBytes}});
  }
  return pools;
}

std::string describeDrafts(const OpenedDraft& draft, const DraftSizes& sizes) {
  if (draft.kind == DraftSpec::Kind::kNone) return draft.description;
  if (sizes.most == 0) return fmt::format("{}, for which the memory limit leaves no room", draft.description);
  return fmt::format("{}, {}{} a step", draft.description, sizes.fixed ? "" : "up to ", counted(sizes.most, "token"));
}

std::string describeVision(const OpenedEncoders& encoders) {
  if (!encoders.vision) return "none";
  const VisionEncoder::Facts& facts = encoders.vision->facts();
  return fmt::format("{}, {} parameters, up to {} an image", facts.family, formatParameters(facts.parameters),
                     counted(facts.maxTokens, "token"));
}

Json visionToJson(const OpenedEncoders& encoders) {
  if (!encoders.vision) return nullptr;
  const VisionEncoder::Facts& facts = encoders.vision->facts();
  return {{"family", facts.family}, {"parameters", facts.parameters}, {"image_max_tokens", facts.maxTokens}};
}

Json hearingToJson(const OpenedEncoders& encoders) {
  if (!encoders.hearing) return nullptr;
  return {{"family", encoders.hearing->facts().family}, {"parameters", encoders.hearing->facts().parameters}};
}

void describeForPeople(const OpenedModel& model, const Backend& backend, const MemoryPlan& plan,
                       const std::optional<PipelineInfo>& stages) {
  const ModelFacts& facts = model.facts;
  const StepLimits& limits = plan.limits;
  std::vector<std::pair<const char*, std::string>> rows = {
      {"Path", model.path.string()},
      {"Family", fmt::format("{}, {} parameters, {}", facts.family, formatParameters(facts.parameters),
                             counted(facts.layers, "layer"))},
      {"Vocabulary", counted(facts.vocabularySize, "token")},
      {"Chat template", model.chatTemplate ? "yes" : "none, so it only completes text"},
      {"Weights", fmt::format("{}, {}", describeWeights(model), formatBytes(plan.weights))},
      {"Context", fmt::format("{} here; trained for {}", counted(limits.context, "token"), withCommas(facts.context))},
      {"State", fmt::format("{}, {} a token", nameOf(limits.kv), formatBytes(bytesPerToken(plan)))},
      {"Cache pools", describePools(model.program, plan)},
      {"Image encoder", describeVision(model.encoders)},
      {"Drafts", describeDrafts(model.draft, plan.guesses)},
      {"Adapters", model.adapters.empty() ? "none" : printable(listed(model.adapterNames()))},
      {"Memory", fmt::format("{} to start, {} with a full context, {} at most for {} and the cache{}",
                             formatBytes(bytesFor(plan, 0)), formatBytes(bytesFor(plan, limits.context)),
                             formatBytes(plan.total()), counted(limits.maxSequences, "request"),
                             plan.encoders.total() > 0
                                 ? fmt::format("; {} of each is for the encoders", formatBytes(plan.encoders.total()))
                                 : "")},
      {"Memory limit", fmt::format("{}, which it {}", formatBytes(plan.limit), plan.fits() ? "fits" : "does not fit")},
  };
  if (const auto& hearing = model.encoders.hearing) {
    rows.emplace(
        std::ranges::find(rows, std::string_view("Drafts"), [](const auto& row) { return row.first; }), "Audio encoder",
        fmt::format("{}, {} parameters", hearing->facts().family, formatParameters(hearing->facts().parameters)));
  }
  if (stages) rows.emplace_back("As a pipeline", stages->describeMemory());
  rows.insert(rows.end(), {{"Back end", backend.description()}, {"Supported", "yes"}});
  printTable(rows);
}

Json describeForScripts(const OpenedModel& model, const Backend& backend, const MemoryPlan& plan) {
  Json storedTypes = Json::object();
  for (const StoredType& stored : model.facts.storedTypes) {
    storedTypes[std::string(infoOf(stored.type).name)] = stored.parameters;
  }
  return {{"path", model.path.string()},
          {"supported", true},
          {"family", model.facts.family},
          {"parameters", model.facts.parameters},
          {"layers", model.facts.layers},
          {"vocabulary_size", model.facts.vocabularySize},
          {"chat_template", model.chatTemplate.has_value()},
          {"stored_types", storedTypes},
          {"quantized", quantizedWeightsToJson(model.program)},
          {"weights", nameOf(model.precision)},
          {"kv", nameOf(plan.limits.kv)},
          {"trained_context", model.facts.context},
          {"context", plan.limits.context},
          {"page_size", plan.limits.pageSize},
          {"pools", poolsToJson(model.program, plan)},
          {"image_encoder", visionToJson(model.encoders)},
          {"audio_encoder", hearingToJson(model.encoders)},
          {"draft", model.draft.description},
          {"draft_tokens", plan.guesses.most},
          {"adapters", model.adapterNames()},
          {"memory_bytes",
           {{"weights", plan.weights},
            {"encoders", plan.encoders.total()},
            {"per_token", bytesPerToken(plan)},
            {"start", bytesFor(plan, 0)},
            {"full_context", bytesFor(plan, plan.limits.context)},
            {"most", plan.total()},
            {"limit", plan.limit}}},
          {"fits", plan.fits()},
          {"backend", backend.description()}};
}

template <class Step>
auto sayingWhyNot(const Options& options, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported) throw;
    if (options.json) {
      printJson({{"supported", false}, {"reason", error.what()}});
    } else {
      printTable({{"Supported", "no"}});
    }
    throw;
  }
}

}  // namespace

void infoCommand(const Options& options) {
  const std::filesystem::path path = sayingWhyNot(options, [&] { return locateModel(options.config.model); });
  if (isWhisper(path)) return sayingWhyNot(options, [&] { describeWhisper(path, options); });
  const std::optional<PipelineInfo> stages = sayingWhyNot(options, [&] { return PipelineInfo::of(path, options); });
  // A multi-stage model with a config.json of its own is a language model as well.
  if (stages && !isPresent(path / "config.json")) return stages->describeAlone(path, options);

  const OpenedModel model = sayingWhyNot(options, [&] { return openWithProgress(options.config); });
  const auto backend = makeBackend(options.config);
  const MemoryPlan plan = planMemory(model, *backend, options.config);
  if (options.json) {
    Json facts = describeForScripts(model, *backend, plan);
    if (stages) facts["pipeline"] = stages->memoryToJson();
    printJson(facts);
  } else {
    describeForPeople(model, *backend, plan, stages);
  }
  requireFit(plan);
}

}  // namespace reprise::cli
