#pragma once

#include "program/program.h"

namespace reprise {

// Folds residual additions and norms into the linear ops beside them, and joins linear ops that share an input.
void fuseLinearOps(Program& program);

// After the last op with state no row affects another, so from there on only the rows with wanted logits are computed,
// once every value that is exposed for all tokens is there.
void narrowToOutputRows(Program& program);

// In an encoder, all that is made of merged rows has a row for each output. Throws where the two kinds of rows meet.
void followMergedRows(Program& program);

// Sets pageGroups, and each state's group.
void groupPages(Program& program);

// Gives every layer of full attention this reach, which changes the model's answers.
void imposeWindow(Program& program, Reach reach);

}  // namespace reprise
