#pragma once

#include "program/program.h"

namespace reprise {

inline constexpr int kMaxDraftTokens = 32;

// All that planning needs to know of a drafter.
struct DraftSpec {
  enum class Kind { kNone, kNgram, kModel, kHead };

  Kind kind = Kind::kNone;
  int tokens = 0;   // in every draft; 0 adapts
  Program program;  // of a model or a head
  int context = 0;  // the most that a model has positions for; 0 for no limit

  bool hasProgram() const { return kind == Kind::kModel || kind == Kind::kHead; }
};

}  // namespace reprise
