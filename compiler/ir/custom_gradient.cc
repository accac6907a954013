#include "compiler/ir/custom_gradient.h"

namespace baton::ir {

bool is_gradient_placeholder(mlir::Operation* op) {
  auto call = mlir::dyn_cast_if_present<OperatorCall>(op);
  return call && call.getCallee() == "baton::gradient_of";
}

std::optional<CustomGradient> CustomGradient::of(mlir::Operation* op) {
  auto call = mlir::dyn_cast_if_present<OperatorCall>(op);
  if (!call || call.getCallee() != "baton::custom_gradient") return std::nullopt;
  const mlir::OperandRange all = call.getOperands();
  const std::size_t outputs = call.getNumResults();
  const std::size_t inputs = (all.size() / 2) - outputs;
  return CustomGradient{all.take_front(outputs), all.slice(outputs, outputs), all.slice(2 * outputs, inputs),
                        all.take_back(inputs)};
}

}  // namespace baton::ir
