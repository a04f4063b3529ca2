#include "pipeline/runners/video/stages.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "device/device.h"
#include "models/video/parts.h"
#include "pipeline/fields.h"
#include "pipeline/runners/video/clip.h"

namespace reprise::pipeline {
namespace {

std::string withKeys(const Json& params, std::span<const std::string_view> keys) {
  Json part = Json::object();
  for (const auto& [key, value] : params.items()) {
    if (std::ranges::count(keys, key) > 0) part[key] = value;
  }
  return part.dump();
}

}  // namespace

// The parts together outgrow the cache of repacked weights, where they would only evict each other and all else.
VideoStage::VideoStage(const StageInitContext& init)
    : shared_(*init.shared),
      backend_(makeBackend({.threads = shared_.threads(), .device = shared_.runtime.device, .graphs = false},
                           /*cachesWeights=*/false)) {
  if (init.maxBatch > 1) fail(ErrorKind::kUnsupported, "it takes one request at a time. Set its max_batch to 1.");
  if (shared_.runtime.tensorParallel > 1) {
    fail(ErrorKind::kUnsupported, "--tensor-parallel cannot split MiniMax-H3. Run it without that flag.");
  }
}

void VideoStage::preallocate() {
  shared_.claimMemory(memoryBytes());
  load([&](uint64_t done, uint64_t total) {
    if (shared_.onLoad && !shared_.onLoad(done, total)) fail(ErrorKind::kIo, "its loading was stopped.");
  });
}

int longestPrompt(const RuntimeConfig& runtime, int maxSeq) {
  constexpr int kDefault = 2048;
  constexpr int kMost = 1 << 14;
  const int given = runtime.context > 0 ? runtime.context : maxSeq;
  if (given > kMost) {
    fail(ErrorKind::kInvalidInput, "a prompt can have at most {} tokens. Lower --context or max_seq.", kMost);
  }
  return given > 0 ? given : kDefault;
}

void VideoStage::sendProgress(StageExecContext& ctx, int done, int total) {
  const std::array<int32_t, 2> counts = {done, total};
  ctx.out.send("progress", {counts.data(), {1, 2}, PortKind::kCodec, sizeof(int32_t)});
}

std::optional<PipelineConfig> videoPipeline(const std::filesystem::path& folder, const Json& params) {
  if (!video::isMiniMaxH3(folder)) return std::nullopt;
  for (const char* part :
       {"tokenizer", "text_encoder", "transformer", "vae", "audio_vae", "scheduler", "audio_scheduler"}) {
    if (isPresent(folder / part)) continue;
    fail(ErrorKind::kNotFound, "{} is missing. Download that folder of the model too.", (folder / part).string());
  }
  const JsonField fields(params, "params");
  std::vector keys(video::kClipKeys.begin(), video::kClipKeys.end());
  keys.insert(keys.end(), kVideoDecoderKeys.end() - 2, kVideoDecoderKeys.end());
  allowKeys(fields, keys);
  const video::Clip clip = video::readClip(fields);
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
