#include "pipeline/runners/vocoder_stage.h"

#include <algorithm>

#include "device/device.h"
#include "device/sizing.h"

namespace reprise::pipeline {

void PendingAudio::start(int64_t length, int channels) {
  samples_.resize(length * channels);
  sent_ = 0;
  channels_ = channels;
}

void PendingAudio::fill(int channel, const ValueRows& rows) {
  size_t place = channel;
  for (int row = 0; place < samples_.size(); ++row) {
    for (int index = 0; index < rows.width && place < samples_.size(); ++index, place += channels_) {
      samples_[place] = std::clamp(rows[row][index], -1.0F, 1.0F);
    }
  }
}

void PendingAudio::swapIn(std::vector<float>& samples) {
  samples_.swap(samples);
  sent_ = 0;
  channels_ = 1;
}

size_t PendingAudio::send(PortBindings& out, int rate) {
  const size_t room = std::max<size_t>(out.room("pcm") / sizeof(float) / channels_, 1);
  const size_t length = std::min(room, (samples_.size() - sent_) / channels_);
  PortValue value = audioValue(std::span(samples_).subspan(sent_, length * channels_), rate);
  if (channels_ > 1) value.shape = {static_cast<int64_t>(length), channels_};
  out.send("pcm", value);
  sent_ += length * channels_;
  return length;
}

Precision vocoderPrecision(const SharedResources& shared) {
  return shared.runtime.weights == WeightPrecision::kAuto ? Precision::kStored : precisionOf(shared.runtime.weights);
}

std::unique_ptr<Backend> vocoderBackend(const SharedResources& shared) {
  return makeBackend({.threads = shared.threads(), .device = shared.runtime.device, .graphs = false});
}

}  // namespace reprise::pipeline
