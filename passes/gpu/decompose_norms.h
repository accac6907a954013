#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Writes each layer norm over the last axis as means and arithmetic, so that it fuses with the residual
/// and the dropout before it, in both directions.
void decompose_norms(mlir::ModuleOp module);

}  // namespace baton
