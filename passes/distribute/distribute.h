#pragma once

#include "passes/distribute/grid.h"

namespace mlir {
class ModuleOp;
}

namespace baton {

/// Adds a `baton.rank` for each process to a module that has its chunks and its schedule.
///
/// Each tensor rank has a grid of its own, which exchanges with the others only within
/// calls. Each task of the schedule stands for one micro-batch for each of the most replicas that any stage
/// has, and a stage's replicas take those in turn. All calls, messages and reductions are put in one order,
/// of which each rank gets its part. The earliest unfinished action can thus always go on, so none blocks for
/// ever.
void distribute(mlir::ModuleOp module, const Grid& grid);

}  // namespace baton
