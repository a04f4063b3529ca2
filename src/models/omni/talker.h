#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "program/precision.h"
#include "program/program.h"

namespace reprise {

struct Checkpoint;

// Qwen3-Omni's talker, which turns the thinker's answer into frames of codes. For each frame its decoder gives the
// first code, and the code predictor the others, one after another.
struct Talker {
  // A row of the decoder is the sum of a projected row of the thinker and the embeddings of some codes.
  static constexpr InputId kThinkerRow{0};
  static constexpr InputId kRowKind{1};  // {1, 0} for a token's embedding, and {0, 1} for a hidden state
  static constexpr InputId kCodeRow{2};
  static constexpr ExposedId kLastState{0};  // for each output

  // Of the thinker's vocabulary.
  struct Tokens {
    int32_t turn = 0;  // opens one, and the role follows
    int32_t user = 0;
    int32_t assistant = 0;
    int32_t textStart = 0;
    int32_t textEnd = 0;
    int32_t noText = 0;
  };
  // Of the decoder's. Those that are sound come first, and control codes after them.
  struct Codes {
    int32_t sounds = 0;
    std::array<int32_t, 3> noThought{};
    int32_t pad = 0;
    int32_t start = 0;
    int32_t end = 0;
    std::map<std::string, int32_t> speakers;  // by their names in lower case
  };

  Program decoder;
  // It reads the decoder's last state, and then the embedding of each code. In place of logits it gives the state that
  // a head reads. Each step needs just one of the heads, so they are programs of their own.
  Program predictor;
  std::vector<Program> heads;  // for each code but the first

  // Few rows of these are needed, and codes are summed, so the host reads them from the files.
  Matrix tokenEmbeddings;
  std::vector<Matrix> codeEmbeddings;  // for each code of a frame

  Tokens tokens;
  Codes codes;

  int codesPerFrame() const { return static_cast<int>(codeEmbeddings.size()); }
  int width() const { return static_cast<int>(codeEmbeddings.front().cols()); }
  int thinkerWidth() const { return static_cast<int>(tokenEmbeddings.cols()); }
};

// Checks the config and every tensor's shape. It reads no whole matrix.
Talker buildTalker(const Checkpoint& checkpoint, Precision precision);

}  // namespace reprise
