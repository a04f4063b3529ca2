#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/json_field.h"
#include "media/compress.h"

namespace reprise::server {

// OpenAI's figure. A client that asks for bare samples knows no other rate.
inline constexpr int kSpokenRate = 24'000;

struct AudioFormat {
  std::string_view name;
  std::string_view contentType;
  std::optional<AudioCodec> codec;  // the others can be streamed
};

// Each route has its own `bareName` for samples with no header.
AudioFormat readAudioFormat(const JsonField& field, std::string_view fallback, std::string_view bareName);

std::string encodeAudio(Audio audio, const AudioFormat& format);

}  // namespace reprise::server
