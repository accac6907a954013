#include "compiler/tracer/widths.h"

namespace baton::tracing {

bool Widths::is_meant_float32(mlir::Value value) {
  while (ir::is_view(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  if (ir::OperatorCall cast = ir::made_by(value, "_to_copy");
      cast && is_half(ir::type_of(cast.getOperand(0)).dtype))
    return true;
  return !carries_signal(value.getDefiningOp());
}

bool Widths::carries_signal(mlir::Operation* op) {
  if (op == nullptr) return true;
  if (auto read = mlir::dyn_cast<ir::ReadOp>(op)) return parameters_.contains(read.getWeight());
  if (auto input = mlir::dyn_cast<ir::InputOp>(op)) return is_floating(ir::type_of(input).dtype);
  if (!mlir::isa<ir::OperatorCall>(op)) return false;
  if (const auto found = carries_signal_.find(op); found != carries_signal_.end()) return found->second;
  const bool carries = llvm::any_of(
      op->getOperands(), [&](mlir::Value operand) { return carries_signal(operand.getDefiningOp()); });
  return carries_signal_[op] = carries;
}

}  // namespace baton::tracing
