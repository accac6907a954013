#include "passes/autodiff/own_derivatives.h"

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

using Values = std::vector<mlir::Value>;

Values attention(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value gradient) {
  const ir::CallArguments arguments(
      {gradient, call.operand("query"), call.operand("key"), call.operand("value"), call.operand("mask"),
       call.getResult(0), call.getResult(1)},
      {*call.argument("causal"), *call.argument("scale")});
  ir::OperatorCall backward = arguments.build(builder, call.getLoc(), ir::AttentionBackwardOp::kCallee,
                                              call.getOperands().take_front(3).getTypes());
  return {backward->result_begin(), backward->result_end()};
}

/// Calls the operator's `_backward`, which takes `first` and then the call's own arguments. It gives a result
/// for each name.
Values call_backward(mlir::OpBuilder& builder, ir::OperatorCall call,
                     std::initializer_list<mlir::Value> first, std::initializer_list<const char*> names) {
  ir::CallArguments arguments(first, {});
  for (Argument argument : call.arguments()) {
    if (argument.kind == Argument::Kind::value) argument.value += int(arguments.operands.size());
    arguments.list.push_back(std::move(argument));
  }
  llvm::append_range(arguments.operands, call.getOperands());
  std::vector<mlir::Type> types;
  for (const char* name : names)
    types.push_back(call.operand(name) ? call.operand(name).getType() : builder.getNoneType());
  ir::OperatorCall backward =
      arguments.build(builder, call.getLoc(), call.getCallee().str() + "_backward", types);
  Values answer(call.getNumOperands());
  for (const auto [name, result] : llvm::zip(names, backward.getResults())) {
    if (call.operand(name)) answer[call.argument(name)->value] = result;
  }
  return answer;
}

mlir::Value transposed(mlir::OpBuilder& builder, mlir::Location location, mlir::Value matrix) {
  TensorType type = ir::type_of(matrix);
  std::ranges::reverse(type.shape);
  return ir::build_call(builder, location, "t", {ir::operand(0)}, matrix,
                        ir::ValueType::get(builder.getContext(), type))
      .getResult(0);
}

/// Null unless the logits are few enough. Then the forward call keeps their gradient, and this is the
/// weight's.
mlir::Value from_kept_scores(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value column) {
  auto module = call->getParentOfType<mlir::ModuleOp>();
  const mlir::Value hidden = call.operand("hidden");
  const mlir::Value weight = call.operand("weight");
  const TensorType scores{ir::type_of(hidden).dtype,
                          {ir::type_of(hidden).shape[0], ir::type_of(weight).shape[0]}};
  const std::int64_t most = std::int64_t{ir::integer_attribute(module, kKeptScores).value_or(0)} << 20;
  if (call.operand("bias") || scores.bytes(ir::batch_size_of(module)) > most) return nullptr;
  mlir::cast<ir::LinearCrossEntropyOp>(*call).setKeepsGradient(true);
  call.getResult(2).setType(ir::ValueType::get(call.getContext(), scores));
  const mlir::Value weighted =
      ir::build_convert(builder, call.getLoc(),
                        ir::build_binary(builder, call.getLoc(), "mul.Tensor", hidden, column), scores.dtype);
  return ir::CallArguments({transposed(builder, call.getLoc(), call.getResult(2)), weighted}, {})
      .build(builder, call.getLoc(), "mm", weight.getType())
      .getResult(0);
}

Values head_loss(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value gradient, bool trains_weight) {
  const mlir::Value column =
      ir::build_reshape(builder, call.getLoc(), gradient, {ir::type_of(gradient).shape[0], kOne});
  Values answer(call.getNumOperands());
  if (trains_weight) answer[1] = from_kept_scores(builder, call, column);
  if (!answer[1]) answer = call_backward(builder, call, {gradient, call.getResult(2)}, {"weight", "bias"});
  answer[0] =
      ir::build_convert(builder, call.getLoc(),
                        ir::build_binary(builder, call.getLoc(), "mul.Tensor", call.getResult(1), column),
                        ir::type_of(call.getOperand(0)).dtype);
  return answer;
}

Values batch_norm(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value gradient,
                  const std::vector<bool>& wanted) {
  TORCH_CHECK(gradient, "only its statistics are used");
  const bool training = mlir::isa<ir::BatchNormOp>(call);
  Argument mask{.kind = Argument::Kind::list};
  std::vector<mlir::Type> types;
  for (const llvm::StringRef name : {"input", "weight", "bias"}) {
    const bool is_wanted = call.operand(name) && wanted[call.argument(name)->value];
    mask.list.push_back(ir::flag(is_wanted));
    types.push_back(is_wanted ? call.operand(name).getType() : builder.getNoneType());
  }
  const auto only_if = [](bool condition, mlir::Value value) { return condition ? value : nullptr; };
  const ir::CallArguments arguments(
      {gradient, call.operand("input"), call.operand("weight"),
       only_if(!training, call.operand("running_mean")), only_if(!training, call.operand("running_var")),
       only_if(training, call.getResult(1)), only_if(training, call.getResult(2))},
      {ir::flag(training), *call.argument("eps"), mask});
  ir::OperatorCall backward = arguments.build(builder, call.getLoc(), "native_batch_norm_backward", types);
  Values answer(call.getNumOperands());
  for (const auto [name, result] : llvm::zip(std::array{"input", "weight", "bias"}, backward.getResults())) {
    if (ir::is_tensor(result)) answer[call.argument(name)->value] = result;
  }
  return answer;
}

mlir::Value call_shaped_like(mlir::OpBuilder& builder, ir::OperatorCall at, llvm::StringRef callee,
                             std::initializer_list<mlir::Value> tensors, mlir::Value like) {
  return ir::CallArguments(tensors, {}).build(builder, at.getLoc(), callee, like.getType()).getResult(0);
}

Values expert_mm(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value gradient) {
  const mlir::Value routed = call.operand("routed");
  const mlir::Value weight = call.operand("weight");
  TensorType type = ir::type_of(weight);
  std::swap(type.shape[1], type.shape[2]);
  const mlir::Value swapped =
      ir::CallArguments({weight}, {ir::integer(1), ir::integer(2)})
          .build(builder, call.getLoc(), "transpose.int", ir::ValueType::get(call.getContext(), type))
          .getResult(0);
  return {call_shaped_like(builder, call, ir::ExpertMmOp::kCallee, {gradient, swapped, call.operand("loads")},
                           routed),
          call_shaped_like(builder, call, ir::ExpertOuterOp::kCallee,
                           {routed, gradient, call.operand("loads")}, weight)};
}

/// Whether `call` swaps the sides of each expert's matrix, for a gradient that can as well be made that way
/// round.
bool transposes_experts(ir::OperatorCall call, mlir::Value gradient) {
  if (call.family() != "transpose" || !gradient || !gradient.getDefiningOp<ir::ExpertOuterOp>() ||
      !gradient.use_empty())
    return false;
  const auto axis = [&](const char* name) { return (call.argument(name)->integer.fixed + 3) % 3; };
  return axis("dim0") + axis("dim1") == 3;
}

/// A linear layer's weight gradient is then one product that has the weight's own layout.
mlir::Value transposed_gradient(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value gradient) {
  ir::OperatorCall product = operators::made_by(gradient, operators::kMatmul);
  if (!product || !gradient.use_empty() || !call.getOperand(0).getDefiningOp<ir::ReadOp>())
    return transposed(builder, call.getLoc(), gradient);
  const Values factors = {transposed(builder, product.getLoc(), product.getOperand(1)),
                          transposed(builder, product.getLoc(), product.getOperand(0))};
  return ir::build_call(builder, product.getLoc(), "mm", product.arguments(), factors,
                        call.getOperand(0).getType())
      .getResult(0);
}

std::optional<Values> of_aten(mlir::OpBuilder& builder, ir::OperatorCall call, mlir::Value gradient,
                              const std::vector<bool>& wanted) {
  if (operators::has(call, operators::kReshapes))
    return Values{ir::build_reshape(builder, call.getLoc(), gradient, ir::shape_of(call.getOperand(0)))};
  if (call.family() == "t") return Values{transposed_gradient(builder, call, gradient)};
  if (operators::of(call).axes == operators::axes::batch_norm)
    return batch_norm(builder, call, gradient, wanted);
  if (!transposes_experts(call, gradient)) return std::nullopt;
  auto outer = gradient.getDefiningOp<ir::ExpertOuterOp>();
  return Values{call_shaped_like(builder, call, ir::ExpertOuterOp::kCallee,
                                 {outer.getRight(), outer.getLeft(), outer.getLoads()}, call.getOperand(0))};
}

}  // namespace

std::optional<Values> own_derivative(mlir::OpBuilder& builder, ir::OperatorCall call, const Values& gradients,
                                     const std::vector<bool>& wanted) {
  const mlir::Value gradient = gradients[0];
  const auto route = [&] { return call.operand("order").getDefiningOp<ir::RouteOp>(); };
  std::optional<Values> answer =
      llvm::TypeSwitch<mlir::Operation*, std::optional<Values>>(call)
          .Case([&](ir::AttentionOp) { return attention(builder, call, gradient); })
          .Case([&](ir::BandedAttentionOp) {
            return call_backward(builder, call, {gradient}, {"query", "key", "value"});
          })
          .Case([&](ir::FlashAttentionOp flash) {
            return call_backward(builder, call, {gradient, flash.getOut(), flash.getLogsumexp()},
                                 {"query", "key", "value"});
          })
          .Case([&](ir::LinearCrossEntropyOp) { return head_loss(builder, call, gradient, wanted[1]); })
          .Case([&](ir::DispatchOp dispatch) {
            return Values{ir::build_combine(builder, call.getLoc(), gradient, route(),
                                            ir::rank_of(dispatch.getTokens()) == 2)};
          })
          .Case([&](ir::CombineOp) {
            return Values{ir::build_dispatch(builder, call.getLoc(), gradient, route())};
          })
          .Case([&](ir::ExpertMmOp) { return expert_mm(builder, call, gradient); })
          .Case([&](ir::ExpertRowsOp rows) {
            return Values{call_shaped_like(builder, call, ir::ExpertSumsOp::kCallee,
                                           {gradient, rows.getLoads()}, rows.getTable())};
          })
          .Case([&](ir::BatchNormOp) { return batch_norm(builder, call, gradient, wanted); })
          .Case([&](ir::RecurrenceOp) {
            return call_backward(builder, call, {gradient, gradients[1]},
                                 {"inputs", "weight", "bias", "hidden", "cell"});
          })
          .Case([&](ir::LinearAttentionOp) {
            return call_backward(builder, call, {gradient}, {"query", "key", "value", "log_decay", "beta"});
          })
          .Case([&](ir::SelectiveScanOp) {
            return call_backward(builder, call, {gradient}, {"input", "delta", "rate", "key", "query"});
          })
          .Case([&](ir::CausalConvOp) {
            return call_backward(builder, call, {gradient}, {"input", "weight", "bias"});
          })
          .Default([&](mlir::Operation*) { return of_aten(builder, call, gradient, wanted); });
  if (!answer) return std::nullopt;
  answer->resize(wanted.size());
  for (auto [each, is_wanted] : llvm::zip(*answer, wanted)) {
    if (!is_wanted) each = nullptr;
  }
  return answer;
}

}  // namespace baton
