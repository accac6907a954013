#include "passes/layout/batch_limits.h"

#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "passes/replicas/share_statistics.h"

namespace baton {

BatchLimits batch_limits(mlir::ModuleOp module) {
  BatchLimits limits;
  if (const auto reason = module->getAttrOfType<mlir::StringAttr>(ir::kCoupled))
    limits.coupling = reason.str();
  module.walk([&](ir::OperatorCall op) {
    if (op.family() == "_grouped_mm") limits.has_unraised_experts = true;
    if (!mlir::isa<ir::BatchNormOp, ir::BatchNormByOp>(op) || op->getParentOp() == ir::whole_function(module))
      return;
    const TensorType& input = ir::type_of(op.getOperand(0));
    if (!has_statistics_over_samples(op.getOperand(0))) return;
    const bool one_value_a_sample = input.elements(1) == input.shape.at(1).fixed;
    if (limits.batch_norm.empty() || (one_value_a_sample && limits.least_samples == 1)) {
      limits.batch_norm = ir::describe(ir::place_of(op.getLoc()));
    }
    if (one_value_a_sample) limits.least_samples = 2;
  });
  return limits;
}

}  // namespace baton
