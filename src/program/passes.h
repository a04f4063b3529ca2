#pragma once

#include "program/program.h"

namespace reprise {

// Folds residual additions and norms into the linear ops beside them, and joins linear ops that share an input.
void fuseLinearOps(Program& program);

// After the last attention no row affects another, so from there on only the rows with wanted logits are computed.
void narrowToOutputRows(Program& program);

}  // namespace reprise
