#pragma once

#include "formats/json.h"
#include "models/speech/whisper_tokens.h"
#include "program/precision.h"
#include "program/program.h"

namespace reprise {

struct Checkpoint;

struct Whisper {
  static constexpr int kFramesPerRow = 2;  // of the encoder; also from one timestamp to the next

  int melBins = 0;
  int encoderRows = 0;  // in one window
  int context = 0;      // of the decoder
  WhisperTokens tokens;
  // Reads a window of log-mel frames as its one input, and stores the keys and values that the decoder attends to.
  Program encoder;
  // Page group 0 is its own state, and group 1 takes the encoder's pages.
  Program decoder;
};

bool isWhisperConfig(const Json& config);

// Checks the config and every tensor's shape. The programs keep the files mapped.
Whisper buildWhisper(const Checkpoint& checkpoint, Precision precision);

}  // namespace reprise
