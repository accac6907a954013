#pragma once

#include <llvm/ADT/DenseSet.h>

#include "compiler/ir/dialect.h"

namespace baton::ir {

/// The values of the step function that depend differentiably on a trained weight.
llvm::DenseSet<mlir::Value> differentiable_values(mlir::ModuleOp module);

/// The operations that `value` is computed from, its own included.
llvm::DenseSet<mlir::Operation*> sources_of(mlir::Value value);

}  // namespace baton::ir
