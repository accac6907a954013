#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Gives `ir::kRematerialized` to element-wise results that only element-wise derivatives need, wherever
/// fewer bytes are then kept. The kernel of such a derivative computes them again, and so has less to read.
void mark_rematerialized(mlir::ModuleOp module);

}  // namespace baton
