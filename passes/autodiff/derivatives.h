#pragma once

#include <map>
#include <vector>

#include "compiler/ir/dialect.h"
#include "compiler/tracer/fragment.h"

namespace baton {

/// Builds the derivatives of single calls. Most are LibTorch's own, recorded from its autograd.
class Derivatives {
 public:
  explicit Derivatives(mlir::ModuleOp module) : module_(module) {}

  /// `gradients` has one for each result, and the answer one for each operand. Either may hold nulls, and the
  /// answer has a null for each operand that is not `wanted`. Throws what LibTorch does if it has no
  /// derivative.
  std::vector<mlir::Value> build(mlir::OpBuilder& builder, ir::OperatorCall call,
                                 const std::vector<mlir::Value>& gradients, const std::vector<bool>& wanted);

 private:
  mlir::ModuleOp module_;
  /// By the callee, the arguments, the types and which gradients are given and wanted.
  std::map<std::vector<const void*>, tracing::Fragment> fragments_;
};

}  // namespace baton
