#pragma once

#include <cstdint>

#include "passes/partition/block_costs.h"
#include "passes/partition/blocks.h"

namespace baton {

/// Sets the `baton.recompute` marks so that about `share` of the bytes that can be freed are not kept for
/// the backward phase, starting with those that are quickest to compute again. At 1 only checkpoints are
/// kept, which lie where little crosses. Writes are never marked, and random numbers repeat themselves.
void mark_recomputation(const Blocks& blocks, const CostModel& costs, std::int64_t samples, double share);

}  // namespace baton
