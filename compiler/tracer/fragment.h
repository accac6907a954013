#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::tracing {

/// A few operations that were traced from C++ code, for a pass to insert wherever it needs them.
class Fragment {
 public:
  /// Takes a tensor for each type, and what the unknowns stand for. Its results may be undefined.
  using Code = std::function<std::vector<at::Tensor>(const std::vector<at::Tensor>&, const Extent&)>;

  /// For any samples and lengths. Nothing if the operations change with those. `sizes` are others that the
  /// code uses.
  static std::optional<Fragment> trace(mlir::MLIRContext* context, mlir::TypeRange types, const Code& code,
                                       std::vector<Size> sizes = {});
  /// For `samples` alone: its results have fixed sizes.
  static Fragment trace_at(mlir::MLIRContext* context, mlir::TypeRange types, const Code& code,
                           std::int64_t samples);

  /// Gives a value for each of the code's results; null for an undefined one.
  std::vector<mlir::Value> insert(mlir::OpBuilder& builder, mlir::Location location,
                                  mlir::ValueRange arguments) const;

 private:
  std::shared_ptr<mlir::Block> block_;
  std::vector<bool> defined_;
};

}  // namespace baton::tracing
