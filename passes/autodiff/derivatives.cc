#include "passes/autodiff/derivatives.h"

#include <torch/csrc/autograd/autograd.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "compiler/tracer/recording.h"
#include "passes/autodiff/own_derivatives.h"

namespace baton {
namespace {

using Tensors = std::vector<at::Tensor>;

/// `tensors` are the call's operands, then the results that it has, then the gradients that are given.
Tensors run_autograd(ir::OperatorCall call, const std::vector<mlir::Value>& gradients,
                     const std::vector<bool>& wanted, const Tensors& tensors, const Extent& extent) {
  const at::AutoGradMode with_gradients(true);
  const Tensors operands(tensors.begin(), tensors.begin() + call.getNumOperands());
  for (const auto& [operand, is_wanted] : llvm::zip(operands, wanted)) {
    if (is_wanted) operand.set_requires_grad(true);
  }
  const Tensors results = ir::evaluate(call, operands, extent);
  auto next = tensors.begin() + call.getNumOperands();
  for (const auto& [value, result] : llvm::zip(call.getResults(), results)) {
    // The derivative must use what the forward graph has computed.
    if (ir::is_tensor(value)) tracing::Recording::current().identify(result, *next++);
  }
  Tensors outputs;
  Tensors output_gradients;
  for (const auto& [gradient, result] : llvm::zip(gradients, results)) {
    const at::Tensor given = gradient ? *next++ : at::Tensor();
    if (!given.defined() || !result.requires_grad()) continue;
    outputs.push_back(result);
    output_gradients.push_back(given);
  }

  // A convolution's two gradients cost as much as each other, so B and W get a call each.
  std::array<std::vector<std::size_t>, 2> groups;
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (wanted[index])
      groups.at(operators::of(call).axes == operators::axes::convolution && index > 0 ? 1 : 0)
          .push_back(index);
  }
  Tensors answer(operands.size());
  for (const std::vector<std::size_t>& group : groups) {
    if (group.empty() || outputs.empty()) continue;
    Tensors inputs;
    for (const std::size_t index : group) inputs.push_back(operands[index]);
    const Tensors found = torch::autograd::grad(outputs, inputs, output_gradients, /*retain_graph=*/true,
                                                /*create_graph=*/false, /*allow_unused=*/true);
    for (const auto& [index, gradient] : llvm::zip(group, found)) answer[index] = gradient;
  }
  return answer;
}

}  // namespace

std::vector<mlir::Value> Derivatives::build(mlir::OpBuilder& builder, ir::OperatorCall call,
                                            const std::vector<mlir::Value>& gradients,
                                            const std::vector<bool>& wanted) {
  if (auto own = own_derivative(builder, call, gradients, wanted)) return *own;

  llvm::SmallVector<mlir::Value> arguments = call.getOperands();
  llvm::append_range(arguments, llvm::make_filter_range(call.getResults(), ir::is_tensor));
  std::vector<const void*> key = {call.getCallee().data(), call.getPattern().getAsOpaquePointer()};
  for (const mlir::Value gradient : gradients) {
    if (gradient) arguments.push_back(gradient);
    key.push_back(gradient ? this : nullptr);
  }
  for (const mlir::Value argument : arguments) key.push_back(argument.getType().getAsOpaquePointer());
  for (const bool is_wanted : wanted) key.push_back(is_wanted ? this : nullptr);

  if (!fragments_.contains(key)) {
    const auto code = [&](const Tensors& tensors, const Extent& extent) {
      return run_autograd(call, gradients, wanted, tensors, extent);
    };
    const mlir::TypeRange types = mlir::ValueRange(arguments).getTypes();
    std::optional<tracing::Fragment> fragment =
        tracing::Fragment::trace(call.getContext(), types, code, ir::sizes_in(call.arguments()));
    if (!fragment) {
      const auto varies = [](mlir::Value each) { return ir::type_of(each).has_variables(); };
      TORCH_CHECK(
          llvm::none_of(arguments, varies) && product_of(ir::sizes_in(call.arguments())).variables().empty(),
          "its derivative changes with the sequence length, so it needs --fixed-length");
      TORCH_CHECK(module_->hasAttr(ir::kCoupled) || call->getParentOp() == ir::whole_function(module_),
                  "its derivative changes with the number of samples");
      // It sees the whole batch, so one size will do.
      module_->setAttr(ir::kFixedBatch, builder.getUnitAttr());
      fragment = tracing::Fragment::trace_at(call.getContext(), types, code, ir::batch_size_of(module_));
    }
    fragments_.emplace(key, std::move(*fragment));
  }
  std::vector<mlir::Value> answer = fragments_.at(key).insert(builder, call.getLoc(), arguments);
  for (const auto [gradient, operand] : llvm::zip(answer, call.getOperands())) {
    if (gradient) gradient = ir::build_reshape(builder, call.getLoc(), gradient, ir::type_of(operand).shape);
  }
  return answer;
}

}  // namespace baton
