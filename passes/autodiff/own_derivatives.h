#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// The operands' gradients, for the operators that LibTorch has no derivative of, or none that suits every
/// device. `gradient` is that of the first result. Nothing for other operators.
std::optional<std::vector<mlir::Value>> own_derivative(mlir::OpBuilder& builder, ir::AtenOp call,
                                                       mlir::Value gradient, const std::vector<bool>& wanted);

}  // namespace baton
