#include "api/encoders.h"

#include <utility>

#include "api/audio_reader.h"
#include "api/defaults.h"
#include "api/image_reader.h"
#include "base/error.h"
#include "base/log.h"
#include "engine/attachment_features.h"
#include "formats/checkpoint.h"
#include "models/omni/audio_encoder.h"

namespace reprise {
namespace {

// Raise it when decoding, scaling or an encoder's family computes other bits from the same files.
constexpr int kFeaturesVersion = 1;

// Gives none where `files` hold no encoder.
OpenedEncoders openVision(const Checkpoint& model, const Checkpoint& files, Precision precision,
                          const RuntimeConfig& config) {
  const int maxTokens = imageMaxTokensOf(config);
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

void openHearing(const Checkpoint& model, Precision precision, OpenedEncoders& encoders) {
  try {
    if (!hasAudioEncoder(model)) return;
    encoders.hearing = std::make_shared<const AudioEncoder>(model, precision);
    encoders.hearingContent.emplace(model);
  } catch (const Error& error) {
    logWarning("the model runs without its audio encoder: {}", error.what());
  }
}

template <class Encoder>
void addMemory(const Encoder& encoder, const Backend& backend, EncoderMemory& memory) {
  const MemoryNeed need = backend.measure(encoder.program(), encoder.limits());
  memory.weights += need.weights;
  memory.work += need.work;
  for (const int width : encoder.program().inputWidths)
    memory.process += sizeof(float) * width * encoder.limits().maxRows;
}

template <class Encoder>
std::optional<BoundEncoder<Encoder>> bindEncoder(const std::shared_ptr<const Encoder>& encoder,
                                                 const std::optional<ModelContent>& content, const Backend& backend,
                                                 const RuntimeConfig& config, const LoadProgress& progress) {
  if (!encoder) return std::nullopt;
  const Program& program = encoder->program();
  const BlockHash key = rootHash(fmt::format("version {}; {}", kFeaturesVersion, encoder->facts().settings),
                                 weightsKey(program, *content, config, progress));
  return BoundEncoder<Encoder>{encoder, backend.bind(program, encoder->limits(), progress),
                               StepInputs(program, encoder->limits()), key};
}

}  // namespace

int OpenedEncoders::imageDepth() const {
  if (vision) return vision->facts().depth;
  return hearing ? 1 : 0;
}

OpenedEncoders openEncoders(const Checkpoint& model, Precision precision, const RuntimeConfig& config,
                            const DownloadCallback& progress) {
  OpenedEncoders encoders = config.multimodalDir.empty() ? openOwnVision(model, precision, config)
                                                         : openNamedVision(model, precision, config, progress);
  if (config.multimodalDir != kNoEncoders) openHearing(model, precision, encoders);
  if (config.transcriber.empty()) return encoders;
  try {
    TranscriberConfig own = transcriberConfigOf(config.transcriber, config);
    own.weights = WeightPrecision::kAuto;  // --weights is for the language model
    encoders.audio = std::make_shared<AudioReader>(own, progress);
  } catch (const Error& error) {
    fail(error.kind(), "--transcriber: {}", error.what());
  }
  return encoders;
}

EncoderMemory measureEncoders(const OpenedEncoders& encoders, const Backend& backend) {
  EncoderMemory memory{.work = encoders.audio ? encoders.audio->memoryBytes() : 0};
  memory.process = AttachmentFeatures::keptBytes(encoders.vision.get(), encoders.hearing.get());
  if (encoders.hearing) addMemory(*encoders.hearing, backend, memory);
  if (!encoders.vision) return memory;
  addMemory(*encoders.vision, backend, memory);
  memory.process += ImageReader::kHeldBytes + encoders.images->decodingBytes();
  return memory;
}

std::unique_ptr<AttachmentFeatures> loadEncoders(const OpenedEncoders& encoders, const Backend& backend,
                                                 const RuntimeConfig& config, const LoadProgress& progress) {
  if (encoders.audio) encoders.audio->load(progress);
  if (!encoders.vision && !encoders.hearing) return nullptr;
  auto vision = bindEncoder(encoders.vision, encoders.visionContent, backend, config, progress);
  auto hearing = bindEncoder(encoders.hearing, encoders.hearingContent, backend, config, progress);
  return std::make_unique<AttachmentFeatures>(std::move(vision), std::move(hearing));
}

}  // namespace reprise
