#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "program/backend.h"
#include "program/ranks.h"

namespace reprise {

// Makes `count` ranks for sums of up to `floats`. Each may take room for that many from every rank.
using JoinRanks = std::function<Ranks(int count, size_t floats)>;

// Runs a part of each Program on each of `backends`, with a thread for each, or all of it on the first where it cannot
// be split. A page holds the ranks' pages end to end.
std::unique_ptr<Backend> makeParallelBackend(std::vector<std::unique_ptr<Backend>> backends, JoinRanks join);

}  // namespace reprise
