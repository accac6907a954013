#pragma once

#include <functional>

#include "passes/layout/layout.h"

namespace baton {

/// Gives the differentiated module again, with its weights and its sequences split so.
using Splitting = std::function<mlir::OwningOpRef<mlir::ModuleOp>(const Degrees&)>;

/// The layout with the shortest simulated step whose memory plan meets the budget. If there is none, throws
/// a UserError that names the least budget that would do. With `splitting`, it may choose the degrees.
Layout choose_layout(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                     const Splitting& splitting);

struct Comparison {
  /// On the best arrangement: the best layout of each named schedule and then that of `auto`, whether they
  /// meet the budget or not.
  std::vector<Layout> schedules;
  /// The best layouts of the next few meshes, in order.
  std::vector<Layout> runners_up;
  /// Where nothing meets the budget, the devices that would.
  std::optional<int> enough_devices;
};

Comparison compare_layouts(mlir::ModuleOp module, const CostModel& costs, const LayoutRequest& request,
                           const Splitting& splitting);

}  // namespace baton
