#pragma once

#include "compiler/ir/dialect.h"
#include "passes/plan/planner.h"

namespace baton {

/// Appends the plan's schedule to the module as a `baton.schedule`.
void add_schedule(mlir::ModuleOp module, const Plan& plan);

/// Throws a UserError if the module has none.
ir::ScheduleOp schedule_of(mlir::ModuleOp module);

}  // namespace baton
