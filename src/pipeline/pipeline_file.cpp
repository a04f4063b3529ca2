#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/utf8.h"
#include "formats/json_field.h"
#include "pipeline/fields.h"
#include "pipeline/graph.h"
#include "pipeline/names.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 20;
constexpr int kSchemaVersion = 1;

template <class Enum, size_t kCount>
Enum readEnum(const JsonField& field, const std::array<const char*, kCount>& names, std::optional<Enum> fallback) {
  if (!field.given() && fallback) return *fallback;
  return static_cast<Enum>(field.choice({names.begin(), names.end()}));
}

InputConfig readInput(const JsonField& input) {
  allowKeys(input, {"name", "from", "on_missing"});
  return {.name = input["name"].as<std::string>(),
          .from = input["from"].as<std::string>(),
          .onMissing = readEnum<OnMissing>(input["on_missing"], kOnMissingNames, OnMissing::kFail)};
}

PortConfig readPort(const JsonField& port) {
  allowKeys(port, {"id", "kind", "transport", "binding", "terminal"});
  return {.id = port["id"].as<std::string>(),
          .kind = readEnum<PortKind>(port["kind"], kPortKindNames, std::nullopt),
          .transport = readEnum<Transport>(port["transport"], kTransportNames, Transport::kHostValue),
          .binding = port["binding"].get<std::string>().value_or(""),
          .terminal = port["terminal"].get<bool>().value_or(false)};
}

StageConfig readStage(const JsonField& stage) {
  allowKeys(stage,
            {"id", "runner", "artifact", "kind", "inputs", "emits", "max_batch", "max_seq", "stream_lane", "config"});
  StageConfig config{.id = stage["id"].as<std::string>(),
                     .runner = stage["runner"].as<std::string>(),
                     .artifact = stage["artifact"].get<std::string>().value_or(""),
                     .kind = readEnum<StageKind>(stage["kind"], kStageKindNames, StageKind::kHost),
                     .maxBatch = stage["max_batch"].get<int32_t>().value_or(1),
                     .maxSeq = stage["max_seq"].get<int32_t>().value_or(0),
                     .streamLane = stage["stream_lane"].get<int32_t>().value_or(0)};
  for (const JsonField& input : stage["inputs"].items()) config.inputs.push_back(readInput(input));
  for (const JsonField& port : stage["emits"].items()) config.emits.push_back(readPort(port));
  if (const JsonField settings = stage["config"]; settings.given()) {
    if (!settings.isObject()) settings.refuse("an object");
    config.config = settings.dump();
  }
  return config;
}

PipelineConfig readConfig(const JsonField& root) {
  allowKeys(root, {"schema_version", "label", "stages", "terminals"});
  if (root["schema_version"].json() != kSchemaVersion) root["schema_version"].refuse(std::to_string(kSchemaVersion));
  PipelineConfig config{.label = root["label"].get<std::string>().value_or(""),
                        .terminals = root["terminals"].asList<std::string>()};
  for (const JsonField& stage : root["stages"].items()) {
    if (stage["id"].isString()) {
      inStage(stage["id"].as<std::string>(), [&] { config.stages.push_back(readStage(JsonField(stage.json()))); });
    } else {
      config.stages.push_back(readStage(stage));
    }
  }
  return config;
}

}  // namespace

PipelineConfig readPipelineFile(const std::filesystem::path& file, const Runners& runners) {
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::is_directory(file, ignored) ? file / kPipelineFileName : file;
  const Json json = parseJson(decodeText(readFile(path, kMaxFileBytes)), path.string());
  try {
    PipelineConfig config = readConfig(JsonField(json));
    config.folder = std::filesystem::absolute(path).parent_path();
    buildGraph(config, runners);
    return config;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path.string(), error.what());
  }
}

}  // namespace reprise::pipeline
