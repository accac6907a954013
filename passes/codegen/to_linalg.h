#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "compiler/ir/dialect.h"

namespace baton::codegen {

/// Appends an unnamed function over one row of each input and output, as memrefs of rank 1 or 0. It has one
/// `linalg.generic` for each level of reductions and one for the outputs; what several of them need, each
/// computes again.
void to_linalg(ir::FusionOp fusion, mlir::ModuleOp module);

}  // namespace baton::codegen
