#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// A constant for the call's result, if its operands are constants and it is small. Otherwise null.
mlir::Value fold(mlir::OpBuilder& builder, ir::OperatorCall call);

}  // namespace baton
