#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "formats/json_field.h"

namespace reprise::pipeline {

// A Piper voice on ONNX Runtime. One thread speaks, and any may interrupt it.
class Voice {
 public:
  // `model` has its settings beside it, in MODEL.json. `config` is the stage's, and overrides them.
  Voice(const std::filesystem::path& model, const JsonField& config, int threads);
  ~Voice();
  Voice(const Voice&) = delete;
  Voice& operator=(const Voice&) = delete;

  // The most that it takes, with ONNX Runtime's code and buffers.
  static uint64_t memoryNeed(const std::filesystem::path& model);

  int sampleRate() const;

  // The sentence and a pause, or nothing where it has no words.
  std::vector<float> speak(std::string_view sentence, float speed);

  // Makes `speak` throw soon, now and until `resume`.
  void interrupt();
  void resume();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise::pipeline
