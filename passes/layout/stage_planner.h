#pragma once

#include <mlir/IR/OwningOpRef.h>

#include <map>
#include <memory>
#include <vector>

#include "passes/layout/request.h"
#include "passes/partition/chain_builder.h"
#include "passes/plan/planner.h"

namespace baton {

/// The choices that are settled before the cuts and the schedule.
struct Arrangement {
  /// One count for each pipeline rank.
  std::vector<int> replicas = {1};
  Sharding shard = Sharding::none;
  /// See `mark_recomputation`.
  double recomputed_share = 0;
};

/// Plans the cuts and the schedule for one arrangement. It works on a copy of the module.
class StagePlanner {
 public:
  /// Throws a UserError if the batch cannot be divided as asked.
  StagePlanner(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
               const Arrangement& arrangement);
  StagePlanner(const StagePlanner&) = delete;
  StagePlanner& operator=(const StagePlanner&) = delete;

  Plan plan(std::optional<std::int64_t> memory);
  /// As `compare_schedules`.
  std::vector<Plan> compare(std::optional<std::int64_t> memory);

  /// The module with the plan's cuts, recomputation marks and schedule.
  mlir::OwningOpRef<mlir::ModuleOp> apply(const Plan& plan) const;

 private:
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  Units units_;
  bool joined_;
  std::unique_ptr<ChainBuilder> builder_;
  std::map<std::int64_t, Chain> chains_;
  PlanRequest request_;
};

}  // namespace baton
