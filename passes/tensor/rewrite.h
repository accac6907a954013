#pragma once

#include "passes/tensor/region.h"

namespace baton::tensor {

/// Makes the step function that of one rank. Split values and weights get the types of their parts, and a
/// collective stands wherever a value is needed in another placement than it is made in.
void rewrite(mlir::ModuleOp module, const Placements& placements, const Origins& origins);

}  // namespace baton::tensor
