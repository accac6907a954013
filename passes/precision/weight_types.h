#pragma once

namespace mlir {
class ModuleOp;
}

namespace baton {

/// Turns each cast of a parameter to half precision into a read in that type, so that it is made once a step.
/// A parameter that is read in one type alone is held in that type. With `masters`, a trained one that is
/// stored in half precision is updated in float32. It comes before differentiation.
void assign_weight_types(mlir::ModuleOp module, bool masters);

}  // namespace baton
