#pragma once

#include <string>

#include "formats/json.h"
#include "program/program.h"

namespace reprise::cli {

// What became of a checkpoint's quantised layers: "AWQ INT4 kept as Q4_1, the rest Q8_0". Empty where it has none.
std::string describeQuantizedWeights(const Program& program);

// The same as a list, with an object for each format and type.
Json quantizedWeightsToJson(const Program& program);

}  // namespace reprise::cli
