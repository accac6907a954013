#pragma once

#include <ATen/core/Tensor.h>

#include "compiler/ir/dialect.h"

namespace baton::ir {

/// Throws std::invalid_argument for a tensor that is not dense or has an element type that Baton lacks.
ValueType type_like(mlir::MLIRContext* context, const at::Tensor& tensor);

ConstantOp build_constant(mlir::OpBuilder& builder, mlir::Location location, const at::Tensor& tensor);
at::Tensor contents_of(ConstantOp constant);

}  // namespace baton::ir
