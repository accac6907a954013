#pragma once

#include <functional>
#include <vector>

#include "passes/layout/stage_planner.h"
#include "passes/memory/memory_plan.h"

namespace baton {

struct Layout {
  Arrangement arrangement;
  Plan plan;
  /// With the plan's cuts, recomputation marks and schedule.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// For each pipeline rank.
  std::vector<RankMemory> memory;

  const RankMemory& fullest_rank() const;
};

/// Gives the differentiated module again, with its weights split among that many ranks.
using Splitting = std::function<mlir::OwningOpRef<mlir::ModuleOp>(int parts)>;

/// The layout with the shortest simulated step whose memory plan meets the budget. If there is none, throws
/// a UserError that names the least budget that would do. With `splitting`, it may choose tensor parallelism.
Layout choose_layout(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                     const Splitting& splitting);

/// The best layout of each named schedule and then that of `auto`, whether they meet the budget or not.
std::vector<Layout> compare_layouts(mlir::ModuleOp module, const CostModel& costs,
                                    const LayoutRequest& request, const Splitting& splitting);

}  // namespace baton
