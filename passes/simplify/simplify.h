#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// Folds constants, and removes idle, doubled and dead operations from every function.
/// Once there is a backward graph, it moves no work to another block or phase.
void simplify(mlir::ModuleOp module);

}  // namespace baton
