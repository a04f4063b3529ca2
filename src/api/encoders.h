#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "api/model_digest.h"
#include "engine/memory_plan.h"
#include "formats/hub.h"
#include "program/backend.h"
#include "program/precision.h"
#include "reprise/config.h"
#include "reprise/error.h"

namespace reprise {

class AttachmentFeatures;
class AudioEncoder;
class AudioReader;
class ImageReader;
class VisionEncoder;

// As RuntimeConfig::multimodalDir, it leaves a model's own encoder out.
inline constexpr std::string_view kNoEncoders = "none";

// What a runtime sees and hears with. Their files are checked and mapped.
struct OpenedEncoders {
  // These three are there only together.
  std::shared_ptr<const VisionEncoder> vision;
  std::shared_ptr<ImageReader> images;
  std::optional<ModelContent> visionContent;

  std::optional<Error> whyNoVision;    // the answer to an image where there is no encoder
  std::shared_ptr<AudioReader> audio;  // null without a transcriber

  // A model with its own audio encoder hears a clip itself, and not its transcript.
  std::shared_ptr<const AudioEncoder> hearing;
  std::optional<ModelContent> hearingContent;

  bool takesAudio() const { return audio || hearing; }
  // See buildModel.
  int imageDepth() const;
};

// Downloads those that `config` names. An encoder that was not named and cannot be used only costs a warning.
OpenedEncoders openEncoders(const Checkpoint& model, Precision precision, const RuntimeConfig& config,
                            const DownloadCallback& progress);

EncoderMemory measureEncoders(const OpenedEncoders& encoders, const Backend& backend);

// Loads the weights of all, and returns the engine's part. That is null where the model has no encoder of its own.
std::unique_ptr<AttachmentFeatures> loadEncoders(const OpenedEncoders& encoders, const Backend& backend,
                                                 const RuntimeConfig& config, const LoadProgress& progress);

}  // namespace reprise
