#pragma once

#include <llvm/ADT/DenseSet.h>

#include "passes/sharding/propagation.h"
#include "passes/tensor/flow.h"

namespace baton::tensor {

using sharding::Placements;
using sharding::Region;

/// What the step function's values depend on.
class Origins {
 public:
  explicit Origins(mlir::ModuleOp module);

  bool has_parameters(mlir::Value value) const { return of_parameters_.contains(value); }
  /// Whether it comes from parameters and not from the data.
  bool is_weight(mlir::Value value) const { return has_parameters(value) && !of_data_.contains(value); }
  /// Whether it, or its gradient, differs from rank to rank already.
  bool is_local(mlir::Value value) const { return local_.contains(value); }

 private:
  llvm::DenseSet<mlir::Value> local_;
  llvm::DenseSet<mlir::Value> of_parameters_;
  llvm::DenseSet<mlir::Value> of_data_;
};

/// How far a split is followed.
enum class Reach : std::uint8_t {
  /// Through weights and activations, to the sums that end it. It stops at the first obstacle.
  region,
  /// Through a weight, and into the calls that use it.
  weight,
  /// Through the activations between regions, and past any obstacle.
  sequence,
};

/// `seed` is a weight or, for `Reach::sequence`, the result of an all-reduce. What is `settled` stays as it
/// is.
Region grow(mlir::Value seed, const Split& split, Reach reach, const Placements& settled,
            const Origins& origins);

/// The region's products whose weight is split by its outputs, less those whose weight is by its inputs.
int spare_columns(const Region& region, const Origins& origins);

}  // namespace baton::tensor
