#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

enum class Recompute : std::uint8_t { none, full, automatic };

/// The samples from which batch norm takes its statistics.
enum class Statistics : std::uint8_t { whole, microbatch };

/// What the graph is built for, before it is planned.
struct Degrees {
  int tensor_parallel = 1;
  int context_parallel = 1;
  int sequence_chunks = 1;
};

/// The flags that say how to spread a model. Baton chooses what is not given.
struct LayoutRequest {
  std::optional<int> stages;
  std::optional<int> chunks;
  std::optional<int> microbatches;
  std::string schedule = "auto";
  /// One count for all stages, or one for each.
  std::vector<int> replicas;
  /// The ranks that split each replica's weights.
  std::optional<int> tensor_parallel;
  /// The replicas over which each layer's experts are sharded.
  std::optional<int> expert_parallel;
  /// The ranks that each take a part of a replica's sequences.
  std::optional<int> context_parallel;
  /// The consecutive pieces in which a micro-batch's sequences pass through the pipeline.
  std::optional<int> sequence_chunks;
  std::optional<int> devices;
  std::optional<Statistics> statistics;
  std::optional<Sharding> shard;
  Recompute recompute = Recompute::automatic;
  std::optional<std::int64_t> memory;
  /// The tensors that the optimizer keeps for each trained weight.
  int optimizer_states = 2;
  /// Whether the ranks wait for each other before they update, as they do to clip by a global norm.
  bool ranks_meet = false;

  Degrees degrees() const {
    return {tensor_parallel.value_or(1), context_parallel.value_or(1), sequence_chunks.value_or(1)};
  }
  /// Whether the flags leave no choice but to cut the batch.
  bool cuts_batch() const {
    return microbatches > 1 || std::ranges::any_of(replicas, [](int count) { return count > 1; });
  }
};

}  // namespace baton
