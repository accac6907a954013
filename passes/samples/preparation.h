#pragma once

#include <mlir/IR/IRMapping.h>

#include "compiler/ir/dialect.h"

namespace baton::samples {

/// Copies what leads to `value` into another function, as far as `copies` lacks it.
mlir::Value copy_with_sources(mlir::Value value, mlir::func::FuncOp function, mlir::IRMapping& copies);

/// Computes values of the step function for the whole batch, in the prepare function.
class Preparation {
 public:
  explicit Preparation(mlir::ModuleOp module);

  /// The argument of the step function that holds the whole batch's `value`.
  mlir::Value whole(mlir::Value value);
  /// The samples at hand of that.
  mlir::Value samples_of(mlir::OpBuilder& builder, mlir::Location location, mlir::Value value,
                         SampleAxis layout);

 private:
  mlir::ModuleOp module_;
  mlir::func::FuncOp step_;
  mlir::func::FuncOp prepare_;
  mlir::IRMapping copies_;
  llvm::DenseMap<mlir::Value, mlir::Value> arguments_;
};

}  // namespace baton::samples
