#pragma once

#include "compiler/ir/dialect.h"

namespace baton::ir {

/// Whether it stands for the gradient of its operand, which a model's own backward code is traced on.
bool is_gradient_placeholder(mlir::Operation* op);

/// A call of `baton::custom_gradient`. Its results are `outputs`. Where the gradients of those take the place
/// of `placeholders`, the operations that lead to `gradients` give those of `inputs`.
struct CustomGradient {
  /// Nothing for another operation.
  static std::optional<CustomGradient> of(mlir::Operation* op);

  mlir::OperandRange outputs;
  mlir::OperandRange placeholders;
  mlir::OperandRange inputs;
  mlir::OperandRange gradients;
};

}  // namespace baton::ir
