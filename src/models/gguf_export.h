#pragma once

#include <cstdint>
#include <filesystem>

#include "program/backend.h"
#include "program/precision.h"

namespace reprise {

struct Checkpoint;

// Writes the model as one GGUF that llama.cpp also loads, with its vocabulary, chat template and sampling defaults, and
// returns the file's size. It streams, so the model need not fit in memory. A setting that GGUF cannot carry is refused
// before anything is written.
// `progress` is told the tensor bytes written. If it throws, no file is left.
uint64_t exportGguf(const Checkpoint& checkpoint, Precision precision, const std::filesystem::path& path,
                    const LoadProgress& progress = {});

}  // namespace reprise
