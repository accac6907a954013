#include "passes/gpu/decompose_norms.h"

#include "compiler/ir/call_builder.h"
#include "compiler/ir/structure.h"

namespace baton {
namespace {

mlir::Value spelled_out(ir::OperatorCall norm) {
  ir::CallBuilder writer = ir::CallBuilder::before(norm);
  const auto apply = [&](llvm::StringRef callee, mlir::Value left, mlir::Value right) {
    return ir::build_binary(writer.builder, writer.location, callee, left, right);
  };
  const mlir::Value input = writer.convert(norm.operand("input"), DType::f32);
  TensorType per_row = ir::type_of(input);
  per_row.shape.back() = kOne;
  const auto mean_of = [&](mlir::Value value) {
    return writer.call("mean.dim", {value}, {ir::sizes({{.fixed = -1}}), ir::flag(true)}, per_row);
  };
  const mlir::Value centred = apply("sub.Tensor", input, mean_of(input));
  const mlir::Value variance =
      mean_of(writer.each("pow.Tensor_Scalar", {centred}, {ir::integer(2)}, DType::f32));
  const mlir::Value widened = writer.each("add.Tensor", {variance}, {*norm.argument("eps")}, DType::f32);
  const DType dtype = ir::type_of(norm.getResult(0)).dtype;
  mlir::Value result =
      writer.convert(apply("mul.Tensor", centred, writer.each("rsqrt", {widened}, {}, DType::f32)), dtype);
  if (const mlir::Value weight = norm.operand("weight"))
    result = apply("mul.Tensor", result, writer.convert(weight, dtype));
  if (const mlir::Value bias = norm.operand("bias"))
    result = apply("add.Tensor", result, writer.convert(bias, dtype));
  return result;
}

}  // namespace

void decompose_norms(mlir::ModuleOp module) {
  mlir::Block& step = ir::step_function(module).front();
  for (ir::OperatorCall call : llvm::to_vector(step.getOps<ir::OperatorCall>())) {
    if (call.family() == "native_layer_norm" && call.argument("normalized_shape")->list.size() == 1 &&
        ir::type_of(call.getResult(0)).dtype != DType::f64 && call.getResult(1).use_empty() &&
        call.getResult(2).use_empty())
      call.getResult(0).replaceAllUsesWith(spelled_out(call));
  }
  ir::erase_dead_code(step);
  ir::mark_predictions(step);
}

}  // namespace baton
