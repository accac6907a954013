#pragma once

namespace mlir {
class ModuleOp;
}

namespace baton {

/// Finds tokens that are sorted by expert, multiplied in groups and put back, and makes an `ir::Mixture` of
/// each such layer. Unlike the sort, that keeps the samples apart. Throws a UserError for a grouped matmul
/// that cannot run otherwise.
void raise_experts(mlir::ModuleOp module);

}  // namespace baton
