#pragma once

#include "compiler/ir/dialect.h"
#include "passes/sharding/placement.h"

namespace baton::tensor {

using sharding::Flow;
using sharding::Placement;

/// What the ranks must exchange after a call that each runs on its own parts.
enum class Exchange : std::uint8_t {
  none,
  /// The results are terms of a sum.
  sum,
  /// An embedding whose table is split by its entries.
  lookup,
  /// A `_log_softmax` along the split axis.
  softmax,
  /// A classification loss whose classes are split.
  class_loss,
};

Exchange exchange_after(ir::OperatorCall call, const Flow& flow);

/// As `sharding::follow`, for the flows that tensor parallelism can rewrite, and with those that split a
/// vocabulary.
std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Placement& placement);

/// Makes the arguments that name sizes agree with the parts. The call's types must still be the whole ones.
void shrink_arguments(ir::OperatorCall call, const Flow& flow);

}  // namespace baton::tensor
