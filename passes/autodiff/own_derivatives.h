#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// On a module: the most MiB of a batch's logits that a fused head keeps, to save a matmul.
inline constexpr llvm::StringLiteral kKeptScores = "baton.kept_scores";

/// The operands' gradients, for the operators that LibTorch has no derivative of, or none that suits every
/// device. `gradients` are those of the results, or null. Nothing for other operators.
std::optional<std::vector<mlir::Value>> own_derivative(mlir::OpBuilder& builder, ir::OperatorCall call,
                                                       const std::vector<mlir::Value>& gradients,
                                                       const std::vector<bool>& wanted);

}  // namespace baton
