#include "api/omni_pipeline.h"

#include <nlohmann/json.hpp>
#include <string>

#include "base/files.h"
#include "formats/json.h"
#include "models/config.h"

namespace reprise::pipeline {

std::optional<PipelineConfig> omniPipeline(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config.json";
  if (!isPresent(file)) return std::nullopt;
  const Json config = readJsonObject(file);
  if (!hasTalker(Settings(&config, file.string()))) return std::nullopt;

  const auto field = [](const std::string& name) { return InputConfig{name, "request:" + name, OnMissing::kSkip}; };
  // The talker reads the thinker's values where they lie, so the two share a lane. The engine has its own thread.
  const StageConfig thinker{
      .id = "thinker",
      .runner = "llm",
      .artifact = folder.string(),
      .kind = StageKind::kEngine,
      .inputs = {field("messages"), field("text"), field("image"), field("audio"), field("params")},
      .emits = {{.id = "text", .transport = Transport::kChunkStream, .terminal = true},
                {"prompt", PortKind::kCodec},
                {"hidden", PortKind::kHidden},
                {"tokens", PortKind::kCodec}}};
  const StageConfig talker{
      .id = "talker",
      .runner = "talker",
      .artifact = folder.string(),
      .kind = StageKind::kAutoregressive,
      .inputs = {{"prompt", "thinker:prompt"},
                 {"hidden", "thinker:hidden"},
                 {"tokens", "thinker:tokens"},
                 field("params")},
      .emits = {{.id = "codes", .kind = PortKind::kCodec, .transport = Transport::kChunkStream, .terminal = true}}};
  const StageConfig vocoder{
      .id = "code2wav",
      .runner = "code2wav",
      .artifact = folder.string(),
      .kind = StageKind::kEngine,
      .inputs = {{"codes", "talker:codes"}},
      .emits = {{.id = "pcm", .kind = PortKind::kAudio, .transport = Transport::kChunkStream, .terminal = true}},
      .streamLane = 1};
  return PipelineConfig{.label = "Qwen3-Omni", .stages = {thinker, talker, vocoder}};
}

}  // namespace reprise::pipeline
