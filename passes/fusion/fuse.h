#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Gives `kChain` to the operations of the step function that would be fused if it were not cut, for the
/// planner to price.
void mark_chains(mlir::ModuleOp module);

/// Puts each chain of the outlined functions into a `baton.fusion`.
void fuse_chains(mlir::ModuleOp module);

/// Marks each `baton.accumulate` as fused whose gradient comes from an operator that can add it up itself,
/// and removes the views between them.
void fuse_accumulations(mlir::ModuleOp module);

}  // namespace baton
