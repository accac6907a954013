#pragma once

#include <llvm/ADT/MapVector.h>

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton::samples {

/// An operand that must come from the prepare function, which sees the whole batch.
struct Import {
  mlir::OpOperand* use;
  /// Where it has samples: how a micro-batch takes its own.
  std::optional<SampleAxis> samples;
};

/// How the micro-batches' values make up the whole batch's.
struct Parts {
  /// They are joined along this. Without it they are summed.
  std::optional<SampleAxis> samples;
  /// They are all equal, so only one may count.
  bool is_shared = false;
};

/// What must change so that the losses of the micro-batches add up to that of the batch.
struct Separation {
  std::vector<Import> imports;
  /// Terms of a sum over micro-batches that each would add in full. Each must add its share instead.
  std::vector<mlir::OpOperand*> shared_terms;
  /// Calls with such a term that is a number.
  std::vector<ir::OperatorCall> shared_numbers;
  /// Counts that scale another sum of the loss, as in a balance loss. A first forward pass finds them.
  std::vector<mlir::OpOperand*> totals;
  std::vector<std::pair<ir::RandomOp, SampleAxis>> draws;
  /// Changes to buffers that do not depend on the samples, as spectral norm's. Each must happen once a step.
  std::vector<ir::WriteOp> step_writes;
  /// The operations in which the samples meet and all that follow from them, in order. The first kind
  /// say what they do.
  llvm::MapVector<mlir::Operation*, std::string> whole_region;
  /// Its operands from elsewhere, but for those that it can compute itself.
  llvm::DenseMap<mlir::Value, Parts> gathered;
  /// Outputs that are not the samples at hand, one after another.
  std::vector<ir::PredictOp> unpredictable;
};

Separation analyse(mlir::ModuleOp module);

bool reports_loss(mlir::Operation* op);

}  // namespace baton::samples
