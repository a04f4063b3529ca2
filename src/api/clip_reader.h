#pragma once

#include <memory>
#include <string>

#include "engine/attachments.h"
#include "media/decode.h"
#include "reprise/request.h"

namespace reprise {

class AudioEncoder;
class MediaFile;

// Throws for samples that a caller has given, where they are out of range.
void checkPcm(const Audio& pcm, std::string_view name, const MediaLimits& limits = {});

// The samples of an audio part, whose file this is. PCM must have passed checkPcm.
Audio samplesOf(const Message::MessageContent& part, const MediaFile& file, int sampleRate,
                const MediaLimits& limits = {});

// Turns an audio part into what the engine takes, for a model that hears.
std::shared_ptr<const Attachment> readClip(const AudioEncoder& encoder, const Message::MessageContent& part,
                                           const std::string& label, int maxSeconds);

}  // namespace reprise
