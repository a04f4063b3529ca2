#include "api/encoders.h"

#include <utility>

#include "api/audio_reader.h"
#include "api/image_reader.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/image_features.h"
#include "formats/checkpoint.h"

namespace reprise {
namespace {

// Raise it when decoding, scaling or an encoder's family computes other bits from the same files.
constexpr int kFeaturesVersion = 1;

// Gives none where `files` hold no encoder.
OpenedEncoders openVision(const Checkpoint& model, const Checkpoint& files, Precision precision,
                          const RuntimeConfig& config) {
  const int maxTokens = config.imageMaxTokens > 0 ? config.imageMaxTokens : kDefaultImageMaxTokens;
  const std::shared_ptr<const VisionEncoder> vision = loadVisionEncoder(model, files, precision, maxTokens);
  if (!vision) return {};
  return {vision, std::make_shared<ImageReader>(vision, config.memoryBytes), ModelContent(files)};
}

OpenedEncoders openOwnVision(const Checkpoint& model, Precision precision, const RuntimeConfig& config) {
  try {
    const std::filesystem::path projector = findProjector(model);
    OpenedEncoders own = projector.empty() ? openVision(model, model, precision, config)
                                           : openVision(model, openCheckpoint(projector), precision, config);
    if (own.vision) return own;
    return {.whyNoVision = Error(
                ErrorKind::kUnsupported,
                "a message has a part of type \"image\", but this model has no image encoder. Use a "
                "vision model, such as HuggingFaceTB/SmolVLM-256M-Instruct, or name its mmproj file with --mmproj.")};
  } catch (const Error& error) {
    logWarning("the model runs without its image encoder: {}", error.what());
    return {.whyNoVision =
                Error(error.kind(), fmt::format("the model's image encoder is not loaded: {}", error.what()))};
  }
}

OpenedEncoders openNamedVision(const Checkpoint& model, Precision precision, const RuntimeConfig& config,
                               const DownloadCallback& progress) {
  if (config.multimodalDir == kNoEncoders) {
    return {.whyNoVision = Error(ErrorKind::kUnsupported,
                                 "a message has a part of type \"image\", but --mmproj is none. Drop that.")};
  }
  const Checkpoint files = openEncoderFiles(resolveProjector(config.multimodalDir, progress));
  OpenedEncoders named = openVision(model, files, precision, config);
  if (named.vision) return named;
  fail(ErrorKind::kUnsupported, "{} holds no image encoder of a family that we know. Name another, or none.",
       files.path.string());
}

}  // namespace

int OpenedEncoders::imageDepth() const { return vision ? vision->facts().depth : 0; }

OpenedEncoders openEncoders(const Checkpoint& model, Precision precision, const RuntimeConfig& config,
                            const DownloadCallback& progress) {
  OpenedEncoders encoders = config.multimodalDir.empty() ? openOwnVision(model, precision, config)
                                                         : openNamedVision(model, precision, config, progress);
  if (config.transcriber.empty()) return encoders;
  try {
    encoders.audio = std::make_shared<AudioReader>(
        TranscriberConfig{.model = config.transcriber, .threads = config.threads, .device = config.device}, progress);
  } catch (const Error& error) {
    fail(error.kind(), "--transcriber: {}", error.what());
  }
  return encoders;
}

EncoderMemory measureEncoders(const OpenedEncoders& encoders, const Backend& backend) {
  EncoderMemory memory{.work = encoders.audio ? encoders.audio->memoryBytes() : 0};
  if (!encoders.vision) return memory;
  const VisionEncoder& vision = *encoders.vision;
  const MemoryNeed need = backend.measure(vision.program(), vision.limits());
  memory.weights += need.weights;
  memory.work += need.work;
  memory.process = ImageFeatures::keptBytes(vision) + ImageReader::kHeldBytes + encoders.images->decodingBytes();
  for (const int width : vision.program().inputWidths)
    memory.process += sizeof(float) * width * vision.limits().maxRows;
  return memory;
}

std::unique_ptr<ImageFeatures> loadEncoders(const OpenedEncoders& encoders, const Backend& backend,
                                            const RuntimeConfig& config, const LoadProgress& progress) {
  if (encoders.audio) encoders.audio->load(progress);
  if (!encoders.vision) return nullptr;
  const VisionEncoder& vision = *encoders.vision;
  const BlockHash key = rootHash(fmt::format("version {}; {}", kFeaturesVersion, vision.facts().settings),
                                 weightsKey(vision.program(), *encoders.visionContent, config, progress));
  return std::make_unique<ImageFeatures>(encoders.vision, backend.bind(vision.program(), vision.limits(), progress),
                                         key);
}

}  // namespace reprise
