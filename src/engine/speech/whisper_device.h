#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "models/speech/whisper.h"
#include "program/backend.h"

namespace reprise {

// OpenAI's smaller checkpoints store fp16 values as fp32. Held as fp16 again they give the same bits, and each token
// reads half the memory. This reads every fp32 matrix up to its first value that fp16 cannot hold.
Program withExactHalves(Program program);

// Whisper's two programs bound to a device, with the state of one window for each stream. Nothing allocates after
// construction.
class WhisperDevice {
 public:
  struct Sizes {
    int streams = 1;
    KvType kv = KvType::kF16;
  };

  static uint64_t memoryBytes(const Whisper& model, const Backend& backend, Sizes sizes);

  WhisperDevice(const Whisper& model, const Backend& backend, Sizes sizes, const LoadProgress& progress = {});

  // The frames of one window, which the caller fills before `encode`. The streams share them.
  std::span<float> features() { return features_; }
  // False where `interrupt`, which may be empty, has stopped it.
  bool encode(int stream, const std::function<bool()>& interrupt);

  // Puts tokens at a position of the stream's text, and gives the logits after the last. They are valid until the next
  // call.
  std::span<const float> decode(int stream, std::span<const int32_t> tokens, int firstPosition);

 private:
  std::span<const PageId> pagesOf(int stream, int group) const;

  Sizes sizes_;
  StepLimits encoderLimits_;
  StepLimits decoderLimits_;
  StepInputs encoderInputs_;
  StepInputs decoderInputs_;
  std::unique_ptr<Executable> encoder_;
  std::unique_ptr<Executable> decoder_;
  std::vector<PageId> pages_;  // 0, 1, 2 and so on: each table is a part of it
  std::vector<float> features_;
  std::vector<std::byte> page_;
};

}  // namespace reprise
