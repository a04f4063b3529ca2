#pragma once

#include "formats/quantization_settings.h"
#include "formats/safetensors.h"

namespace reprise {

// Gives each quantised layer one tensor under the name of its plain weight, which reads the layer's parts on demand.
// Throws where the parts do not fit each other.
void joinQuantizedLayers(const QuantizationSettings& settings, Safetensors& stored);

}  // namespace reprise
