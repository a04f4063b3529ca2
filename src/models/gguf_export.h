#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "program/precision.h"

namespace reprise {

struct Checkpoint;

// Told the tensor bytes written and their total. It may throw to abandon the export, which then leaves no file.
using ExportProgress = std::function<void(uint64_t done, uint64_t total)>;

// Writes the model as one GGUF that llama.cpp also loads, with its vocabulary, chat template and sampling defaults, and
// returns the file's size. It streams, so the model need not fit in memory. A setting that GGUF cannot carry is refused
// before anything is written.
uint64_t exportGguf(const Checkpoint& checkpoint, Precision precision, const std::filesystem::path& path,
                    const ExportProgress& progress = {});

}  // namespace reprise
