#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::samples {

inline constexpr const char* kNotLinear = "is not linear in a sum over the samples";

/// An operand that must come from the prepare function, which sees the whole batch.
struct Import {
  mlir::OpOperand* use;
  /// Where it has samples: how a micro-batch takes its own.
  std::optional<SampleAxis> samples;
};

/// What must change so that the losses of the micro-batches add up to that of the batch.
struct Separation {
  std::vector<Import> imports;
  /// Terms of a sum over micro-batches that each would add in full. Each must add its share instead.
  std::vector<mlir::OpOperand*> shared_terms;
  /// Calls with such a term that is a number.
  std::vector<ir::OperatorCall> shared_numbers;
  /// Terms of a sum over micro-batches where the whole sum is needed, and so a second forward pass.
  std::vector<mlir::OpOperand*> totals;
  /// No total of the loss has a gradient, as with the counts of a balance loss. What is linear in the other
  /// sums then needs none.
  bool totals_are_counts = false;
  std::vector<std::pair<ir::RandomOp, SampleAxis>> draws;
  /// Changes to buffers that do not depend on the samples, as spectral norm's. Each must happen once a step.
  std::vector<ir::WriteOp> step_writes;
  /// Why no change can do that; empty if one can.
  std::string coupling;
  /// All the operations that stand in the way.
  llvm::DenseSet<mlir::Operation*> coupling_ops;
  /// Outputs that are not the samples at hand, one after another.
  std::vector<ir::PredictOp> unpredictable;
};

Separation analyse(mlir::ModuleOp module);

}  // namespace baton::samples
