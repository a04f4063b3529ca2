#include <cstring>
#include <string>

#include "bindings.h"
#include "keywords.h"
#include "media/decode.h"
#include "media/wav.h"
#include "waiting.h"

namespace reprise::python {
namespace {

nb::tuple readAudioFile(nb::handle source) {
  std::string path;
  read(source, "the path", path);
  const Audio audio = interruptibly([path] { return readAudio(path); });
  return nb::make_tuple(nb::bytes(audio.samples.data(), audio.samples.size() * sizeof(float)), audio.sampleRate);
}

nb::bytes wavOf(const nb::bytes& floats, int rate, int channels) {
  const std::vector<float> samples = samplesOf(floats);
  std::string file = wavHeader(rate, samples.size(), channels);
  appendPcm16(samples, file);
  return nb::bytes(file.data(), file.size());
}

}  // namespace

std::vector<float> samplesOf(const nb::bytes& floats) {
  std::vector<float> samples(floats.size() / sizeof(float));
  if (!samples.empty()) std::memcpy(samples.data(), floats.data(), samples.size() * sizeof(float));
  return samples;
}

void bindAudio(nb::module_& module) { module.def("read_audio", readAudioFile).def("wav", wavOf); }

}  // namespace reprise::python
