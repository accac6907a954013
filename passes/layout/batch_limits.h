#pragma once

#include <cstdint>
#include <string>

namespace mlir {
class ModuleOp;
}

namespace baton {

/// What stands against cutting a module's batch into micro-batches.
struct BatchLimits {
  /// Why it cannot be cut at all, or empty.
  std::string coupling;
  /// It has a grouped matmul that `raise_experts` could not follow.
  bool has_unraised_experts = false;
  /// The place of the first batch norm that takes statistics from its input, or empty.
  std::string batch_norm;
  /// Statistics need two values a channel.
  std::int64_t least_samples = 1;
};

BatchLimits batch_limits(mlir::ModuleOp module);

}  // namespace baton
