#pragma once

#include <atomic>
#include <string>
#include <utility>

#include "api/memo.h"
#include "engine/speech/transcript.h"
#include "media/decode.h"
#include "server/audio/worker.h"

namespace reprise {
class AudioReader;
namespace pipeline {
class Pipeline;
}
}  // namespace reprise

namespace reprise::server {

// What serves transcriptions, translations and the audio parts of chats.
struct Listener {
  Listener(AudioReader& model, TranscribeOptions options, int maxSeconds)
      : reader(model), defaults(std::move(options)), limits{.maxSeconds = maxSeconds} {}

  AudioReader& reader;
  TranscribeOptions defaults;
  MediaLimits limits;
  std::atomic<double> seconds = 0;      // of audio that it has got through
  Memo<std::string> transcripts{1024};  // of audio parts, which a conversation sends again with each turn
  Worker worker;
};

// What serves speech: a started pipeline that turns request:text and request:params into audio.
struct Speaker {
  explicit Speaker(pipeline::Pipeline& voice) : pipeline(voice) {}

  pipeline::Pipeline& pipeline;
  std::atomic<double> seconds = 0;  // of audio that it has made
  Worker worker;
};

}  // namespace reprise::server
