#pragma once

#include "passes/samples/analysis.h"
#include "passes/samples/preparation.h"

namespace baton::samples {

/// Where the samples first meet, and how. Empty without a whole region.
std::string meeting_of(const Separation& separation);

/// What every rank would have to hold for some operations of the whole region.
struct Burden {
  /// Of the weights and other values without samples, which are sent in every step.
  std::int64_t shared_elements = 0;
  std::int64_t gathered_bytes = 0;
  /// Experts would need their ranks.
  bool routes = false;
};

Burden burden_of(const Separation& separation, const llvm::DenseSet<mlir::Operation*>& ops,
                 std::int64_t batch_size);

/// Moves the region into its own function.
void outline_whole_region(mlir::ModuleOp module, const Separation& separation, Preparation& preparation);

}  // namespace baton::samples
