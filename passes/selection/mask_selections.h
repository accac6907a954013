#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// Gives each axis of selected elements, as `x[mask]` has, all the elements of its mask. The others are
/// masked where they could reach a result or a gradient, and dropping tokens later leaves them out again.
/// Throws UserError for an operation that needs the selected ones side by side.
void mask_selections(mlir::ModuleOp module);

}  // namespace baton
