#pragma once

#include <limits>
#include <vector>

#include "passes/plan/segments.h"

namespace baton {

/// What a chunk is meant to take on.
struct Quota {
  /// Its work, against the other chunks'.
  double share = 1;
  /// How many times its activations count.
  double load = 1;
  double room_bytes = std::numeric_limits<double>::infinity();
  /// The micro-batches that wait for B and for W when the chunk holds the most.
  int before_backward = 0;
  int before_weight = 0;
};

/// A chunk's work in a step.
double seconds_of(const ChunkCost& cost, int microbatches);

/// The most that a chunk holds.
double bytes_of(const ChunkCost& cost, const Quota& quota);

/// The cuts at which the chunks come closest to their quotas. They include the named cuts.
Bounds cut_to_quotas(const Segments& segments, int microbatches, const std::vector<Quota>& quotas);

}  // namespace baton
