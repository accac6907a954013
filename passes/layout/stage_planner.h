#pragma once

#include <mlir/IR/OwningOpRef.h>

#include <vector>

#include "passes/layout/request.h"
#include "passes/layout/variants.h"
#include "passes/plan/outlook.h"
#include "passes/plan/planner.h"

namespace baton {

/// The choices that are settled before the cuts and the schedule.
struct Arrangement {
  /// One count for each stage.
  std::vector<int> replicas = {1};
  Sharding shard = Sharding::none;
  /// See `mark_recomputation`.
  double recomputed_share = 0;
  /// Whether batch norm takes the whole batch's statistics. Each replica then has one micro-batch.
  bool whole_statistics = false;
};

/// Plans the cuts and the schedule for one arrangement.
class StagePlanner {
 public:
  /// Throws a UserError if the batch cannot be divided as asked.
  StagePlanner(Variants& variants, const LayoutRequest& request, const Arrangement& arrangement);
  StagePlanner(const StagePlanner&) = delete;
  StagePlanner& operator=(const StagePlanner&) = delete;

  Outlook outlook(std::optional<std::int64_t> memory);
  Plan plan(std::optional<std::int64_t> memory);
  /// As `compare_schedules`.
  std::vector<Plan> compare(std::optional<std::int64_t> memory);

  Overheads overheads(const Plan& plan) const;

  /// The module with the plan's cuts and recomputation marks.
  mlir::OwningOpRef<mlir::ModuleOp> apply(const Plan& plan) const;

 private:
  Variants::Variant* variant_ = nullptr;
  ChainOptions options_;
  PlanRequest request_;
};

}  // namespace baton
