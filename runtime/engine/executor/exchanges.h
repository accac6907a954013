#pragma once

#include "runtime/engine/executor/operation.h"

// The instructions that depend on a rank's place in the mesh.
namespace baton {

/// `consumes` says that nothing uses the operand afterwards.
Operation collective_operation(const Instruction& instruction, bool consumes, Context& context);
Operation own_indices_operation(const Instruction& instruction, Context& context);
Operation shard_operation(const Instruction& instruction, Context& context);

/// Each tensor-parallel rank's `own`, along a new first axis.
at::Tensor stack_over_parts(const at::Tensor& own, const Peers& peers);

}  // namespace baton
