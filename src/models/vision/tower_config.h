#pragma once

#include <array>
#include <memory>
#include <string>

#include "models/gguf_keys.h"
#include "models/settings.h"
#include "models/vision/tower.h"

namespace reprise {

// The image processor's settings beside safetensors: those in processor_config.json, or preprocessor_config.json.
class ProcessorSettings {
 public:
  explicit ProcessorSettings(const Checkpoint& files);

  const Settings& keys() const { return keys_; }
  // The defaults are for values from 0 to 1.
  PixelSettings pixels(const PixelSettings& defaults) const;

 private:
  std::shared_ptr<const Json> json_;
  Settings keys_{nullptr, ""};
};

inline GgufKeys projectorKeys(const Checkpoint& files) { return {files, "clip.vision"}; }
// All but `frames` and `merge`. An mmproj does not say which filter its family scales with.
TowerConfig readProjectorConfig(const Checkpoint& files, ResizeFilter filter);

}  // namespace reprise
