#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <string>
#include <vector>

namespace baton {

/// Whether the batch is to be cut into micro-batches.
enum class Cutting : std::uint8_t { never, if_cheap, always };

/// Makes the step function one of a micro-batch, such that the gradients add up to the whole batch's.
/// What needs all samples but no weight, such as a mean's denominator, moves to a prepare function. What
/// follows where the samples meet moves to the function of the whole region.
/// Where the batch stays whole, the module's `baton.coupled` says why.
/// Returns the metrics that are no longer reported, since all ranks would hold too much for them.
std::vector<std::string> separate_samples(mlir::ModuleOp module, Cutting cutting);

}  // namespace baton
