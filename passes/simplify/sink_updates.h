#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// Moves what makes a buffer's new value from weights alone to just before its first use. A momentum teacher
/// is then updated where each of its layers runs, and not all on the first stage.
void sink_updates(mlir::ModuleOp module);

}  // namespace baton
