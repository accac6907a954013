#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Puts the weights that `mode` shards into units, and makes the stages' functions gather each unit around
/// its reads and scatter its gradients. For a module with its stages and its schedule.
void shard_weights(mlir::ModuleOp module, Sharding mode);

}  // namespace baton
