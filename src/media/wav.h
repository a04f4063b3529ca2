#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "reprise/media.h"

// WAV files of one channel and 16 bits. A stream is the header with no count, and then appendPcm16 for each chunk.
namespace reprise {

// Always 44 bytes. Readers take a header with no count to mean "until the file ends".
std::string wavHeader(int sampleRate, std::optional<uint64_t> sampleCount = std::nullopt);

// Little-endian, rounded and clipped.
void appendPcm16(std::span<const float> samples, std::string& bytes);

std::string encodeWav(const Audio& audio);

}  // namespace reprise
