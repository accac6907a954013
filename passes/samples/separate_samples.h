#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <string>
#include <vector>

namespace baton {

/// Makes the step function one of a micro-batch, such that the reported losses add up to the whole batch's.
/// What needs all samples but no weight, such as a mean's denominator, moves to a prepare function.
/// With `allow_totals`, a loss that is not linear in its sums gets them from a second forward pass.
/// Where the samples cannot be separated, the module's `baton.coupled` says why.
/// Returns the metrics that are no longer reported, since they mix the samples.
std::vector<std::string> separate_samples(mlir::ModuleOp module, bool allow_totals);

}  // namespace baton
