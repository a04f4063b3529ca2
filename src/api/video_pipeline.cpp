#include "api/video_pipeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <vector>

#include "api/request_json.h"
#include "base/error.h"
#include "base/files.h"
#include "models/video/parts.h"
#include "pipeline/fields.h"
#include "pipeline/runners/video/clip.h"
#include "pipeline/runners/video/stages.h"

namespace reprise::pipeline {
namespace {

std::string withKeys(const Json& params, std::span<const std::string_view> keys) {
  Json part = Json::object();
  for (const auto& [key, value] : params.items()) {
    if (std::ranges::count(keys, key) > 0) part[key] = value;
  }
  return part.dump();
}

void checkVideoKeys(const JsonField& params) {
  std::vector keys(video::kClipKeys.begin(), video::kClipKeys.end());
  keys.insert(keys.end(), kVideoDecoderKeys.end() - 2, kVideoDecoderKeys.end());
  // The command's flags for a language model arrive as such keys.
  for (const auto& [key, value] : params.members()) {
    GenerationSettings unused;
    if (std::ranges::count(keys, key) > 0 || (key != "system" && !readSetting(key, value, unused))) continue;
    fail(ErrorKind::kInvalidInput,
         "MiniMax-H3 writes no text, so it has no use for {}. Drop that flag or key: of these it takes only --seed.",
         key);
  }
  allowKeys(params, keys);
}

video::Clip readVideoParams(const Json& params) {
  const JsonField fields(params, "params");
  checkVideoKeys(fields);
  return video::readClip(fields);
}

}  // namespace

void checkVideoParams(const std::string& params) { readVideoParams(parseJson(params, "params")); }

std::optional<PipelineConfig> videoPipeline(const std::filesystem::path& folder, const Json& params) {
  if (!video::isMiniMaxH3(folder)) return std::nullopt;
  for (const char* part :
       {"tokenizer", "text_encoder", "transformer", "vae", "audio_vae", "scheduler", "audio_scheduler"}) {
    if (isPresent(folder / part)) continue;
    fail(ErrorKind::kNotFound, "{} is missing. Download that folder of the model too.", (folder / part).string());
  }
  const video::Clip clip = readVideoParams(params);
  const auto stage = [&](const char* runner, StageKind kind, std::vector<InputConfig> inputs,
                         std::vector<PortConfig> emits) {
    return StageConfig{runner, runner, folder.string(), kind, std::move(inputs), std::move(emits)};
  };
  const auto terminal = [](const char* id, PortKind kind) {
    return PortConfig{.id = id, .kind = kind, .transport = Transport::kChunkStream, .terminal = true};
  };
  const StageConfig text =
      stage("text_encoder", StageKind::kEngine, {{"text", "request:text"}}, {{"hidden", PortKind::kHidden}});
  StageConfig denoiser = stage("denoiser", StageKind::kIterative,
                               {{"hidden", "text_encoder:hidden"}, {"params", "request:params", OnMissing::kSkip}},
                               {{"video_latents", PortKind::kHidden},
                                {"audio_latents", PortKind::kHidden},
                                terminal("progress", PortKind::kCodec)});
  denoiser.config = withKeys(params, video::kClipKeys);
  StageConfig sound = stage("audio_decoder", StageKind::kEngine, {{"latents", "denoiser:audio_latents"}},
                            {terminal("pcm", PortKind::kAudio)});
  sound.maxSeq = clip.audioFrames();
  StageConfig picture = stage("video_decoder", StageKind::kEngine, {{"latents", "denoiser:video_latents"}},
                              {terminal("frames", PortKind::kImage), terminal("progress", PortKind::kCodec)});
  picture.config = withKeys(params, kVideoDecoderKeys);
  return PipelineConfig{.label = "MiniMax-H3", .stages = {text, denoiser, sound, picture}};
}

}  // namespace reprise::pipeline
