#pragma once

#include "compiler/ir/dialect.h"

// The few calls that many passes build.
namespace baton::ir {

/// `value` itself, if it has that shape.
mlir::Value build_reshape(mlir::OpBuilder& builder, mlir::Location location, mlir::Value value,
                          const std::vector<Size>& shape);

/// `value` itself, if it has that element type.
mlir::Value build_convert(mlir::OpBuilder& builder, mlir::Location location, mlir::Value value, DType dtype);

mlir::Value build_full(mlir::OpBuilder& builder, mlir::Location location, const TensorType& type,
                       Argument fill);

/// The arguments of a call that takes tensors first, with its operands. A null tensor is none.
struct CallArguments {
  CallArguments(std::initializer_list<mlir::Value> tensors, std::initializer_list<Argument> rest);

  OperatorCall build(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                     mlir::TypeRange results) const;

  std::vector<Argument> list;
  std::vector<mlir::Value> operands;
};

/// An element-wise call such as `add.Tensor`, whose result has the type of `left`.
mlir::Value build_binary(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                         mlir::Value left, mlir::Value right);

}  // namespace baton::ir
