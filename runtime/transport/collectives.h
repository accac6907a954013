#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "runtime/transport/transport.h"

// The exchanges of sharding, made of sends and receives. `whole` is flat and not empty, and has one shard
// of equal length for each of `members`, which ascend and include this rank.

namespace baton {

at::Tensor shard_of(const at::Tensor& whole, std::span<const int> members, int member);

/// Starts filling the other members' shards of `whole`, and sends them `own`.
std::vector<Receipt> start_all_gather(Transport& transport, const at::Tensor& own, const at::Tensor& whole,
                                      std::span<const int> members);

/// Adds the other members' versions of this rank's shard to it, in place and in a fixed order.
void reduce_scatter(Transport& transport, const at::Tensor& whole, std::span<const int> members);

}  // namespace baton
