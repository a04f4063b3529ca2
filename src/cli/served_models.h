#pragma once

#include <filesystem>
#include <memory>

#include "api/generator.h"
#include "reprise/pipeline.h"
#include "server/audio/audio_service.h"
#include "server/audio/narrator.h"
#include "server/server_options.h"
#include "server/service.h"

namespace reprise::cli {

// What `serve` loads: a language model, a Whisper model, or the stages of a pipeline. Each stage stands alone here,
// since each has a route of its own. Only a talker and its vocoder stay joined.
class ServedModels {
 public:
  ServedModels(const RuntimeConfig& config, const server::ServerOptions& options);

  // It borrows from this object. `defaults` win over those of a stage.
  server::Service service(const GenerationSettings& defaults) const;

 private:
  void reserveRecording();
  void loadModel();
  void loadStages(const pipeline::PipelineConfig& file);
  void loadSpeaking(pipeline::PipelineConfig stages);
  void loadNarrator(pipeline::StageConfig talker, const pipeline::StageConfig& vocoder,
                    const std::filesystem::path& folder);
  std::unique_ptr<pipeline::Pipeline> loadAlone(const pipeline::StageConfig& stage,
                                                const std::filesystem::path& folder);

  const server::ServerOptions& options_;
  pipeline::SharedResources shared_;
  pipeline::Runners runners_ = pipeline::builtinRunners();
  bool recordingIsReserved_ = false;
  std::unique_ptr<Generator> generator_;
  std::unique_ptr<pipeline::Pipeline> llm_;
  std::unique_ptr<pipeline::Pipeline> voice_;
  std::unique_ptr<pipeline::Pipeline> talker_;
  std::shared_ptr<AudioReader> whisper_;
  TranscribeOptions hearing_;
  server::Service service_;
  std::unique_ptr<server::Listener> listener_;
  std::unique_ptr<server::Speaker> speaker_;
  std::unique_ptr<server::Narrator> narrator_;
};

}  // namespace reprise::cli
