#pragma once

#include "runtime/program/program.h"
#include "runtime/train/shard_layout.h"

namespace baton {

/// The same step, with each function cut into pieces that use about one unit of weights each. Weights are
/// gathered and gradients scattered between calls, so only then need a rank never hold a whole stage's.
Program cut_into_pieces(const Program& program, const ShardLayout& layout);

}  // namespace baton
