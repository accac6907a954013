#include "passes/replicas/share_statistics.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"

namespace baton {
namespace {

/// A count and two sums for each channel.
mlir::Type sums_type(mlir::Value input) {
  return ir::ValueType::get(input.getContext(),
                            TensorType{DType::f64, {{.fixed = 3}, ir::type_of(input).shape[1]}});
}

/// Null operands are absent.
ir::OperatorCall call_with(mlir::OpBuilder& builder, ir::OperatorCall at, llvm::StringRef callee,
                           std::initializer_list<mlir::Value> tensors, mlir::TypeRange results) {
  return ir::CallArguments(tensors, {}).build(builder, at.getLoc(), callee, results);
}

mlir::Value over_replicas(mlir::OpBuilder& builder, mlir::Value sums) {
  return ir::build_collective(builder, sums.getLoc(), "all_reduce", sums, {}, MeshAxis::replica);
}

void share_forward(ir::OperatorCall norm) {
  mlir::OpBuilder builder(norm);
  const mlir::Value input = norm.operand("input");
  const mlir::Value moments = over_replicas(
      builder, call_with(builder, norm, ir::BatchMomentsOp::kCallee, {input}, sums_type(input)).getResult(0));
  std::vector<Argument> arguments = norm.arguments();
  arguments.push_back(ir::operand(static_cast<int>(norm.getNumOperands())));
  llvm::SmallVector<mlir::Value> operands = norm.getOperands();
  operands.push_back(moments);
  const ir::OperatorCall shared = ir::build_call(builder, norm.getLoc(), ir::BatchNormByOp::kCallee,
                                                 arguments, operands, norm.getResultTypes());
  shared->setDiscardableAttrs(norm->getDiscardableAttrDictionary());
  norm->replaceAllUsesWith(shared->getResults());
  norm.erase();
}

void share_backward(ir::OperatorCall backward) {
  mlir::OpBuilder builder(backward);
  const mlir::Value grad = backward.operand("grad_out");
  const mlir::Value input = backward.operand("input");
  const mlir::Value mean = backward.operand("save_mean");
  const mlir::Value invstd = backward.operand("save_invstd");
  ir::OperatorCall own =
      call_with(builder, backward, ir::BatchNormSumsOp::kCallee, {grad, input, mean, invstd},
                {mean.getType(), mean.getType(), sums_type(input)});
  const mlir::Value sums = over_replicas(builder, own.getResult(2));
  ir::OperatorCall gradient =
      call_with(builder, backward, ir::BatchNormGradientOp::kCallee,
                {grad, input, backward.operand("weight"), mean, invstd, sums}, input.getType());
  backward->replaceAllUsesWith(mlir::ValueRange{gradient.getResult(0), own.getResult(0), own.getResult(1)});
  backward.erase();
}

}  // namespace

bool has_statistics_over_samples(mlir::Value input) {
  return ir::type_of(input).has_samples() && ir::type_of(input).shape.at(1).is_fixed();
}

void share_statistics(mlir::ModuleOp module) {
  module.walk([](ir::OperatorCall call) {
    const bool is_forward = mlir::isa<ir::BatchNormOp>(call);
    // The gradients of the weight and the bias are sums over the samples already.
    const bool is_backward = call.family() == "native_batch_norm_backward" &&
                             call.argument("train")->boolean && !call.getResult(0).use_empty();
    // The prepare function sees the whole batch.
    if ((!is_forward && !is_backward) || !has_statistics_over_samples(call.operand("input")) ||
        ir::phase_of(call->getParentOp()) == Phase::prepare)
      return;
    is_forward ? share_forward(call) : share_backward(call);
  });
}

}  // namespace baton
