#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// Where a large value is masked by rows and then summed, sums each row first. What is left of the value is
/// then computed token by token.
void reduce_early(mlir::ModuleOp module, std::int64_t least_scores);

}  // namespace baton
