#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "api/memo.h"
#include "engine/speech/transcriber.h"
#include "reprise/metrics.h"
#include "reprise/request.h"

namespace reprise {

// A runtime's Whisper model. Any thread may call it, and it works on that thread, for one clip at a time.
class AudioReader {
 public:
  AudioReader(const TranscriberConfig& config, const DownloadCallback& progress) : transcriber_(config, progress) {}

  uint64_t memoryBytes() const { return transcriber_.memoryBytes(); }
  void load(const LoadProgress& progress);

  // These two are as in Transcriber.
  void check(const TranscribeOptions& options) const { transcriber_.check(options); }
  Transcript transcribe(std::span<const float> samples, const TranscribeOptions& options = {},
                        const std::function<bool(const Transcript&)>& onStep = {});

  // What an audio part says. A conversation sends its clips again with each turn, so the texts are remembered for calls
  // with the same `scope`, if there is one.
  std::string read(const Message::MessageContent& part, const std::string& label, const std::optional<BlockHash>& scope,
                   MultimodalMetrics& metrics);

 private:
  std::mutex mutex_;
  Transcriber transcriber_;
  Memo<std::string> texts_{1024};
};

}  // namespace reprise
