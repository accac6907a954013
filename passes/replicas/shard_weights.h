#pragma once

#include <span>

#include "compiler/ir/dialect.h"

namespace baton {

/// Puts the weights that `mode` shards into units, and makes the chunks' functions gather each unit around
/// its reads and scatter its gradients. For a module with its chunks.
void shard_weights(mlir::ModuleOp module, std::span<const int> stage_of_chunk, Sharding mode);

}  // namespace baton
