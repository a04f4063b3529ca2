#include "cli/served_models.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "api/llm_runner.h"
#include "api/settings.h"
#include "base/error.h"
#include "base/utf8.h"
#include "cli/console.h"
#include "cli/loading.h"
#include "cli/transcribe.h"
#include "engine/speech/transcriber.h"
#include "formats/json_field.h"
#include "pipeline/artifacts.h"
#include "pipeline/memory.h"
#include "pipeline/runners/whisper.h"

namespace reprise::cli {
namespace {

// On a CPU, more at once only make each of them slower.
constexpr int kDefaultBatch = 16;
constexpr int kSpeakingBatch = 4;

int batchOf(const RuntimeConfig& config) { return config.maxBatch > 0 ? config.maxBatch : kDefaultBatch; }

const pipeline::StageConfig* firstStage(const pipeline::PipelineConfig& file, std::string_view runner) {
  const auto found = std::ranges::find(file.stages, runner, &pipeline::StageConfig::runner);
  return found == file.stages.end() ? nullptr : &*found;
}

}  // namespace

ServedModels::ServedModels(const RuntimeConfig& config, const server::ServerOptions& options)
    : options_(options),
      shared_{.runtime = config},
      service_{.modelName = options.modelName,
               .maxJsonDepth = options.maxJsonDepth,
               .maxBodyBytes = options.maxBodyBytes,
               .maxAudioSeconds = options.maxAudioSeconds} {
  options.pipeline.empty() ? loadModel() : loadStages(pipeline::readPipelineFile(options.pipeline));
  if (service_.writer != nullptr) whisper_ = service_.writer->model().encoders.audio;
  if (whisper_) {
    listener_ = std::make_unique<server::Listener>(*whisper_, hearing_, options.maxAudioSeconds);
  }
  if (voice_) speaker_ = std::make_unique<server::Speaker>(*voice_);
  service_.listener = listener_.get();
  service_.speaker = speaker_.get();
  service_.narrator = narrator_.get();
}

server::Service ServedModels::service(const GenerationSettings& defaults) const {
  server::Service service = service_;
  service.defaults = withFallback(defaults, service_.defaults);
  return service;
}

void ServedModels::reserveRecording() {
  RuntimeConfig& config = shared_.runtime;
  if (config.memoryBytes == 0 || std::exchange(recordingIsReserved_, true)) return;
  config.reservedBytes += audioBytesFor(options_.maxAudioSeconds, Transcriber::kSampleRate);
}

void ServedModels::loadModel() {
  const RuntimeConfig& config = shared_.runtime;
  const std::filesystem::path path = locateModel(config.model);
  if (auto stages = pipeline::knownPipeline(path); stages && firstStage(*stages, "talker") != nullptr) {
    return loadSpeaking(std::move(*stages));
  }
  if (isWhisper(path)) {
    reserveRecording();
    whisper_ = loadWhisper(path, config);
    return;
  }
  OpenedModel model = openWithProgress(config);
  if (model.encoders.takesAudio()) reserveRecording();
  generator_ = loadGenerator(std::move(model), config, batchOf(config));
  service_.writer = generator_.get();
}

void ServedModels::loadSpeaking(pipeline::PipelineConfig stages) {
  const int batch = batchOf(shared_.runtime);
  for (pipeline::StageConfig& stage : stages.stages) stage.maxBatch = std::min(batch, kSpeakingBatch);
  shared_.runtime.maxBatch = batch;
  reserveRecording();
  pipeline::measurePipeline(stages, shared_, runners_).requireFit();
  // To measure a stage is to build its programs, so the parts are not measured again as they load.
  for (auto& [name, runner] : runners_) runner.measure = nullptr;
  loadStages(stages);
}

void ServedModels::loadStages(const pipeline::PipelineConfig& file) {
  const auto* llm = firstStage(file, "llm");
  const auto* whisper = firstStage(file, "whisper");
  const auto* piper = firstStage(file, "piper");
  const auto* vocoder = firstStage(file, "code2wav");
  const auto* talker = llm != nullptr && vocoder != nullptr ? firstStage(file, "talker") : nullptr;
  const auto* leading = llm != nullptr ? llm : whisper != nullptr ? whisper : piper;
  if (leading == nullptr) {
    fail(ErrorKind::kUnsupported, "{} has no llm, whisper or piper stage to serve. Use `reprise pipeline run`.",
         options_.pipeline);
  }
  for (const pipeline::StageConfig& stage : file.stages) {
    if (&stage == llm || &stage == whisper || &stage == piper) continue;
    if (talker != nullptr && (&stage == talker || &stage == vocoder)) continue;
    printNote(fmt::format("note: no route serves the stage \"{}\", so it is not loaded.", printable(stage.id)));
  }
  if (service_.modelName.empty())
    service_.modelName = leading->artifact.substr(leading->artifact.starts_with("hf:") ? 3 : 0);

  shared_.onDownload = downloadBar();
  // As the language model's transcriber, one copy of Whisper serves both its own route and the audio parts of chats.
  RuntimeConfig& config = shared_.runtime;
  if (whisper != nullptr && config.transcriber.empty()) {
    config.transcriber = pipeline::resolveArtifact(*whisper, file.folder, {}, shared_.onDownload).string();
    hearing_ = pipeline::readWhisperConfig(parseJson(whisper->config, "config"));
  }
  if (!config.transcriber.empty() || talker != nullptr) reserveRecording();
  if (llm == nullptr && !config.transcriber.empty()) {
    config.model = config.transcriber;
    whisper_ = loadWhisper(locateModel(config.model), config);
  }
  if (piper != nullptr) {
    voice_ = loadAlone(*piper, file.folder);
    voice_->start();
  }
  if (talker != nullptr) loadNarrator(*talker, *vocoder, file.folder);
  // It comes last, since it takes the memory that is left.
  if (llm != nullptr) {
    llm_ = loadAlone(*llm, file.folder);
    const pipeline::SharedLlm engine = pipeline::sharedLlmOf(*llm_);
    service_.writer = engine.generator;
    service_.defaults = engine.defaults.settings;
    service_.systemPrompt = engine.defaults.system.value_or("");
  }
  shared_.onDownload = nullptr;
}

// The chat route stands in for the thinker's stage.
void ServedModels::loadNarrator(pipeline::StageConfig talker, const pipeline::StageConfig& vocoder,
                                const std::filesystem::path& folder) {
  talker.inputs = pipeline::singleStage(talker.runner, talker.artifact).stages.front().inputs;
  pipeline::PipelineConfig speech{.stages = {talker, vocoder}, .folder = folder};
  for (pipeline::PortConfig& port : speech.stages.back().emits) port.terminal = true;
  talker_ = std::make_unique<pipeline::Pipeline>(speech, shared_, runners_);
  talker_->start();
  narrator_ = std::make_unique<server::Narrator>(*talker_, talker.id);
}

std::unique_ptr<pipeline::Pipeline> ServedModels::loadAlone(const pipeline::StageConfig& stage,
                                                            const std::filesystem::path& folder) {
  pipeline::PipelineConfig alone = pipeline::singleStage(stage.runner, stage.artifact, stage.config);
  alone.folder = folder;
  alone.stages[0].id = stage.id;
  alone.stages[0].maxBatch = stage.maxBatch;
  alone.stages[0].maxSeq = stage.maxSeq;
  return std::make_unique<pipeline::Pipeline>(alone, shared_, runners_);
}

}  // namespace reprise::cli
