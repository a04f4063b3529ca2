#include "media/wav.h"

#include <algorithm>
#include <cmath>

namespace reprise {
namespace {

void appendNumber(uint32_t value, int width, std::string& bytes) {
  for (int i = 0; i < width; ++i) bytes.push_back(static_cast<char>(value >> (8 * i)));
}

}  // namespace

std::string wavHeader(int sampleRate, std::optional<uint64_t> sampleCount, int channels) {
  constexpr uint32_t kUnknown = 0xffffffff;
  constexpr uint32_t kRestOfHeader = 36;
  const bool known = sampleCount && *sampleCount < (kUnknown - kRestOfHeader) / 2;
  const uint32_t dataBytes = known ? static_cast<uint32_t>(*sampleCount * 2) : kUnknown;
  std::string bytes = "RIFF";
  appendNumber(known ? dataBytes + kRestOfHeader : kUnknown, 4, bytes);
  bytes += "WAVEfmt ";
  appendNumber(16, 4, bytes);  // the size of this chunk
  appendNumber(1, 2, bytes);   // integers
  appendNumber(channels, 2, bytes);
  appendNumber(sampleRate, 4, bytes);
  appendNumber(sampleRate * channels * 2, 4, bytes);  // bytes a second
  appendNumber(channels * 2, 2, bytes);               // bytes a moment
  appendNumber(16, 2, bytes);                         // bits a sample
  bytes += "data";
  appendNumber(dataBytes, 4, bytes);
  return bytes;
}

void appendPcm16(std::span<const float> samples, std::string& bytes) {
  for (const float sample : samples) {
    const float scaled = std::isnan(sample) ? 0.0f : std::clamp(sample * 32768.0f, -32768.0f, 32767.0f);
    appendNumber(static_cast<uint32_t>(std::lrint(scaled)), 2, bytes);
  }
}

std::string encodeWav(const Audio& audio) {
  std::string bytes = wavHeader(audio.sampleRate, audio.samples.size());
  bytes.reserve(bytes.size() + audio.samples.size() * 2);
  appendPcm16(audio.samples, bytes);
  return bytes;
}

}  // namespace reprise
