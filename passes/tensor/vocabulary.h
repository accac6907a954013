#pragma once

#include "compiler/ir/dialect.h"

// The calls that mix a split axis, spelled out on parts. Each call's operands are parts already, and each
// function gives what stands for its first result.
namespace baton::tensor {

/// Each rank looks up the entries that it has, and zeros for the others.
mlir::Value split_lookup(mlir::OpBuilder& builder, ir::OperatorCall embedding, const Split& split);

/// From the ranks' maxima and their sums of exponentials. The result is split as the operand is.
mlir::Value split_log_softmax(mlir::OpBuilder& builder, ir::OperatorCall call, const Split& split);

/// Each rank counts the labels among its own classes.
mlir::Value split_class_loss(mlir::OpBuilder& builder, ir::OperatorCall loss, const Split& split);

}  // namespace baton::tensor
