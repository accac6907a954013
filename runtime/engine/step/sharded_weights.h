#pragma once

#include <memory>

#include "runtime/engine/step/weight_keeper.h"

namespace baton {

/// Keeps one shard of each unit, and whole copies only of what the layout's mode does not shard.
std::unique_ptr<WeightKeeper> keep_sharded_weights(const RankContext& context, const WeightSource& source);

}  // namespace baton
