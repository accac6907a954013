#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton::codegen {

/// Turns each one-dimensional `linalg.generic` into a loop over vectors of `lanes` elements, and a masked
/// rest.
void vectorize(mlir::ModuleOp module, int lanes);

}  // namespace baton::codegen
