#pragma once

#include <cstdint>

#include "runtime/program/program.h"

namespace baton {

/// How a rank keeps its weights.
struct StateOptions {
  /// The tensors that the optimizer keeps for each trained weight.
  int optimizer_states = 0;
  Sharding shard = Sharding::none;
  int replicas = 1;
};

/// What a rank holds for one weight from step to step.
struct StateBytes {
  StateBytes(const Weight& weight, const StateOptions& options);

  /// With the master, where that has another type.
  std::int64_t values = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;

  std::int64_t total() const { return values + gradients + optimizer; }
};

}  // namespace baton
