#pragma once

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"

namespace baton::ir {

/// Builds calls with one result at one place.
struct CallBuilder {
  /// Before `op`, and with its location.
  static CallBuilder before(mlir::Operation* op) { return {mlir::OpBuilder(op), op->getLoc()}; }

  mlir::Value call(llvm::StringRef callee, std::initializer_list<mlir::Value> tensors,
                   std::initializer_list<Argument> rest, const TensorType& type);
  /// Its result has the shape of its first operand.
  mlir::Value each(llvm::StringRef callee, std::initializer_list<mlir::Value> tensors,
                   std::initializer_list<Argument> rest, DType dtype) {
    return call(callee, tensors, rest, {dtype, shape_of(*tensors.begin())});
  }
  mlir::Value reshape(mlir::Value value, const Shape& shape) {
    return build_reshape(builder, location, value, shape);
  }
  mlir::Value convert(mlir::Value value, DType dtype) {
    return build_convert(builder, location, value, dtype);
  }
  mlir::Value expand(mlir::Value value, const Shape& shape);
  mlir::Value permute(mlir::Value value, const std::vector<std::int64_t>& order);
  mlir::Value pick(mlir::Value value, std::int64_t axis, mlir::Value indices);
  /// Rounds down.
  mlir::Value divide(mlir::Value integers, Size divisor);
  mlir::Value count_to(Size end);
  /// As in LibTorch, a variance of zero gets no gradient.
  mlir::Value standard_deviation(mlir::Value variance);

  mlir::OpBuilder builder;
  mlir::Location location;
};

}  // namespace baton::ir
