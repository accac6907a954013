#pragma once

namespace mlir {
class ModuleOp;
}

namespace baton {

/// After differentiation, turns each matmul by a quantized weight into `baton.quantized_mm`. Any other read
/// of one decodes it.
void pack_weights(mlir::ModuleOp module);

}  // namespace baton
