#pragma once

#include "compiler/ir/dialect.h"
#include "passes/sharding/placement.h"

namespace baton::samples {

using sharding::Flow;
using sharding::Placement;

/// As `sharding::follow` for a value with that many samples, and also through `as_strided`.
std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Placement& placement,
                           std::int64_t samples);

/// The placement in which the samples are outermost. Nothing unless exactly one size is a multiple of `n`.
std::optional<Placement> plain_placement(const TensorType& type);

/// Nothing unless the type has its samples there and nowhere else.
std::optional<SampleAxis> sample_axis_of(const TensorType& type, const Placement& placement);

}  // namespace baton::samples
