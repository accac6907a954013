#pragma once

#include <mlir/IR/OwningOpRef.h>

#include <map>
#include <utility>
#include <vector>

#include "passes/layout/batch_limits.h"
#include "passes/partition/chain_builder.h"

namespace baton {

/// Copies of a module with their recomputation marked. Many arrangements share each, and what was learnt of
/// it.
class Variants {
 public:
  struct Variant {
    Variant(mlir::ModuleOp original, BlockTimes& times, double share, std::int64_t samples);

    mlir::OwningOpRef<mlir::ModuleOp> module;
    Blocks blocks;
    ChainBuilder chains;
  };

  /// Both must outlive it.
  Variants(mlir::ModuleOp module, const CostModel& costs);

  /// See `mark_recomputation`.
  Variant& recomputing(double share, std::int64_t samples);

  /// Frees them all. No reference to one may be left.
  void forget() { variants_.clear(); }

  const Blocks& blocks() const { return blocks_; }
  const CostModel& costs() const { return times_.costs(); }
  const BatchLimits& limits() const { return limits_; }
  const std::vector<int>& named_cuts() const { return named_cuts_; }

 private:
  Blocks blocks_;
  BlockTimes times_;
  BatchLimits limits_;
  std::vector<int> named_cuts_;
  std::map<std::pair<double, std::int64_t>, Variant> variants_;
};

}  // namespace baton
