#pragma once

#include "compiler/ir/dialect.h"
#include "passes/sharding/placement.h"

namespace baton::sharding {

/// The placements around a call, given that `value`, an operand or a result, is sharded so. Nothing if the
/// call mixes the parts, or is not known to keep them apart. With `samples`, that number stands for `n`.
std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Placement& placement,
                           std::optional<std::int64_t> samples = std::nullopt);

}  // namespace baton::sharding
