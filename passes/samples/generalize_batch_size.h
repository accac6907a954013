#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// In a module with `baton.fixed_batch`, writes `n` for the batch size wherever samples can be followed from
/// the inputs. Elsewhere it reshapes between `n` and the number, so the graph is unchanged for a whole batch.
void generalize_batch_size(mlir::ModuleOp module);

}  // namespace baton
