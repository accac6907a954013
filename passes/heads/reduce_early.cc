#include "passes/heads/reduce_early.h"

#include "compiler/ir/call_builder.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/heads/logits.h"

namespace baton {
namespace {

/// The operand of which `call` only reshapes, scales or zeroes whole rows. Null if there is none.
mlir::OpOperand* rows_behind(ir::OperatorCall call) {
  if (!call || call.getNumOperands() == 0) return nullptr;
  if (operators::has(call, operators::kReshapes))
    return heads::moves_rows(call) ? &call->getOpOperand(0) : nullptr;
  const bool zeroes = call.getCallee() == "masked_fill.Scalar" &&
                      llvm::is_contained({ir::integer(0), ir::real(0)}, *call.argument("value"));
  if (!zeroes && call.getCallee() != "mul.Tensor") return nullptr;
  const auto is_column = [](mlir::Value value) {
    return ir::rank_of(value) == 0 || ir::shape_of(value).back() == kOne;
  };
  for (mlir::OpOperand& use : call->getOpOperands()) {
    if (use.get().getType() == call.getResult(0).getType() &&
        llvm::count_if(call.getOperands(), is_column) + 1 == call.getNumOperands())
      return &use;
  }
  return nullptr;
}

mlir::Value sum_rows(ir::CallBuilder& writer, mlir::Value value) {
  TensorType type = ir::type_of(value);
  type.shape.back() = kOne;
  auto call = value.getDefiningOp<ir::OperatorCall>();
  mlir::OpOperand* rows = rows_behind(call);
  if (rows == nullptr)
    return writer.call("sum.dim_IntList", {value}, {ir::sizes({{.fixed = -1}}), ir::flag(true)}, type);
  const mlir::Value sums = sum_rows(writer, rows->get());
  mlir::Operation* copy = writer.builder.clone(*call);
  copy->setOperand(rows->getOperandNumber(), sums);
  copy->getResult(0).setType(ir::ValueType::get(call.getContext(), type));
  operators::restate_shape(copy);
  return copy->getResult(0);
}

}  // namespace

void reduce_early(mlir::ModuleOp module, std::int64_t least_scores) {
  mlir::Block& step = ir::step_function(module).front();
  for (ir::OperatorCall sum : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if (sum.family() != "sum") continue;
    const mlir::Value value = sum.getOperand(0);
    const TensorType& type = ir::type_of(value);
    if (type.shape.size() < 2 || !type.shape.back().is_fixed() || type.shape.back() == kOne ||
        !is_floating(type.dtype) || !heads::is_large(value, least_scores) ||
        !llvm::is_contained(operators::axes_in(sum.argument("dim"), ir::rank_of(value)),
                            ir::rank_of(value) - 1))
      continue;
    if (heads::works_along_rows(sum) && rows_behind(value.getDefiningOp<ir::OperatorCall>()) == nullptr)
      continue;
    ir::CallBuilder writer = ir::CallBuilder::before(sum);
    sum.setOperand(0, sum_rows(writer, value));
  }
  ir::erase_dead_code(step);
}

}  // namespace baton
