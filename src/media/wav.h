#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "reprise/media.h"

// WAV files of 16 bits. A stream is the header with no count, and then appendPcm16 for each chunk.
namespace reprise {

// Always 44 bytes. Readers take a header with no count to mean "until the file ends". The count is of all
// channels together, whose samples take turns.
std::string wavHeader(int sampleRate, std::optional<uint64_t> sampleCount = std::nullopt, int channels = 1);

// Little-endian, rounded and clipped.
void appendPcm16(std::span<const float> samples, std::string& bytes);

std::string encodeWav(const Audio& audio);

}  // namespace reprise
