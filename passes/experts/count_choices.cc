#include "passes/experts/count_choices.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/constants.h"

namespace baton::experts {
namespace {

bool is_all(mlir::Value value, std::int64_t number) {
  if (auto constant = value.getDefiningOp<ir::ConstantOp>())
    return ir::contents_of(constant).eq(number).all().item<bool>();
  ir::OperatorCall full = ir::made_by(value, "full");
  return full && (*full.argument("fill_value") == ir::integer(number) ||
                  *full.argument("fill_value") == ir::real(static_cast<double>(number)));
}

bool fills_bins(ir::OperatorCall call) {
  return call && call.family() == "scatter_add" && ir::rank_of(call.getOperand(0)) == 1 &&
         is_all(call.getOperand(0), 0) &&
         ir::type_of(call.operand("index")).shape == ir::type_of(call.operand("src")).shape;
}

mlir::Value before_reshapes(mlir::Value value) {
  while (ir::made_by(value, "reshape")) value = value.getDefiningOp()->getOperand(0);
  return value;
}

void count_by_token(ir::OperatorCall scatter) {
  mlir::OpBuilder builder(scatter);
  const mlir::Location location = scatter.getLoc();
  const TensorType& bins = ir::type_of(scatter.getResult(0));
  mlir::Value choices = before_reshapes(scatter.operand("index"));
  std::vector<Size> shape = ir::type_of(choices).shape;
  shape = {product_of(std::span(shape).first(std::max<std::size_t>(1, shape.size() - 1))),
           shape.size() > 1 ? shape.back() : kOne};
  choices = ir::build_reshape(builder, location, choices, shape);

  // A mask that is repeated for each of a token's choices.
  ir::OperatorCall repeated = ir::made_by(before_reshapes(scatter.operand("src")), "expand");
  const bool is_masked = repeated && ir::type_of(repeated.getResult(0)).shape == shape &&
                         ir::type_of(repeated.getOperand(0)).shape == std::vector{shape[0], kOne};
  const mlir::Value amounts = is_masked || is_all(scatter.operand("src"), 1)
                                  ? ir::build_full(builder, location, {bins.dtype, shape}, ir::integer(1))
                                  : ir::build_reshape(builder, location, scatter.operand("src"), shape);
  const mlir::Value zeros =
      ir::build_full(builder, location, {bins.dtype, {shape[0], bins.shape[0]}}, ir::integer(0));
  mlir::Value own = ir::build_call(builder, location, "scatter_add",
                                   {ir::operand(0), ir::integer(1), ir::operand(1), ir::operand(2)},
                                   {zeros, choices, amounts}, zeros.getType())
                        .getResult(0);
  if (is_masked) own = ir::build_binary(builder, location, "mul.Tensor", own, repeated.getOperand(0));
  scatter->replaceAllUsesWith(ir::CallArguments({own}, {ir::sizes({Size()})})
                                  .build(builder, location, "sum.dim_IntList", scatter.getResultTypes()));
}

}  // namespace

mlir::Value counted_indices(mlir::Value counts) {
  auto call = counts.getDefiningOp<ir::OperatorCall>();
  return fills_bins(call) && is_all(call.operand("src"), 1) ? call.operand("index") : nullptr;
}

void count_choices_by_token(mlir::Block& step, const std::set<std::int64_t>& expert_counts) {
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if (fills_bins(call) && ir::rank_of(before_reshapes(call.operand("index"))) > 0 &&
        expert_counts.contains(ir::type_of(call.getResult(0)).shape[0].fixed))
      count_by_token(call);
  }
}

}  // namespace baton::experts
