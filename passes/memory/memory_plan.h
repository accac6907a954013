#pragma once

#include <cstdint>
#include <vector>

#include "passes/plan/planner.h"
#include "runtime/program/program.h"

namespace mlir {
class ModuleOp;
}

namespace baton {

/// The activations and messages that a rank holds during and after one call.
struct CallMemory {
  int chunk = 0;
  Phase phase = Phase::forward;
  int microbatch = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t held_bytes = 0;
};

/// The bytes of the tensors of one of a stage's ranks, when they are most.
struct StageMemory {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;
  std::int64_t batch = 0;
  std::int64_t activations = 0;
  std::int64_t messages = 0;
  /// A count of elements, not of bytes.
  std::int64_t parameters = 0;
  std::vector<CallMemory> calls;

  std::int64_t total() const { return weights + gradients + optimizer + batch + activations + messages; }
};

/// Follows every tensor of a module that has the plan's chunks, from its making to its last use. There is one
/// entry for each stage: its first replica, which has the most to do.
std::vector<StageMemory> plan_memory(mlir::ModuleOp module, const Plan& plan,
                                     const std::vector<int>& replicas, int optimizer_states, Sharding shard);

}  // namespace baton
