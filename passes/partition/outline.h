#pragma once

#include <vector>

#include "passes/partition/blocks.h"

namespace baton {

/// Replaces the step function with a forward, a backward and a weight function for each chunk between
/// its `baton.cut`s, less those that would be empty. Their arguments and results name slots.
void outline_chunks(mlir::ModuleOp module);

/// The same for a chunk that starts at each of `cuts`, whatever the marks say.
void outline_chunks(const Blocks& blocks, const std::vector<int>& cuts);

/// Makes the weight phase of the blocks before `end` part of their backward phase. Each gradient then dies
/// at once, where it would else be kept until the weight phase.
void join_weight_phase(const Blocks& blocks, int end);

}  // namespace baton
