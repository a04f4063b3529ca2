#include "api/llm_runner.h"
#include "pipeline/runners/audio_decoder.h"
#include "pipeline/runners/code2wav.h"
#include "pipeline/runners/piper/piper.h"
#include "pipeline/runners/talker/talker.h"
#include "pipeline/runners/video/stages.h"
#include "pipeline/runners/whisper.h"
#include "reprise/pipeline.h"

namespace reprise::pipeline {

Runners builtinRunners() {
  Runners runners;
  runners["llm"] = llmRunner();
  runners["talker"] = talkerRunner();
  runners["whisper"] = whisperRunner();
  runners["code2wav"] = code2WavRunner();
  runners["audio_decoder"] = audioDecoderRunner();
  runners["text_encoder"] = textEncoderRunner();
  runners["denoiser"] = denoiserRunner();
  runners["video_decoder"] = videoDecoderRunner();
#ifdef REPRISE_HAS_ONNX
  runners["piper"] = piperRunner();
#endif
  return runners;
}

}  // namespace reprise::pipeline
