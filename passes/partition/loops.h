#pragma once

#include <mlir/IR/Block.h>

namespace baton {

/// Each run of operations with one `baton.tile` becomes a loop, and only what leaves a run is ever whole. So
/// this moves the other operations out from between them.
void bring_loops_together(mlir::Block& function);

}  // namespace baton
