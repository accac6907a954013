#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// Appends the backward graph of the reported loss to the step function, and gives every operation its block
/// and phase. Trained weights that get no gradient become frozen. With `forward_only`, the graph is empty.
void differentiate(mlir::ModuleOp module, bool forward_only = false);

}  // namespace baton
